"""Compares scores over seeds as Agarwal et al. 2021 advise. Scores are one array for each task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

TRIMMED = 0.25  # of the scores, at each end


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(np.concatenate(tasks, axis), TRIMMED, axis=axis)


def estimate(tasks: Sequence[np.ndarray]) -> Estimate:
    """The interquartile mean over the last axis, with a 95% interval. One seed gives none.

    With few seeds a bootstrap is far too narrow. This is the t interval of a trimmed mean (Tukey
    and McLaughlin 1963), widened to hold that of the plain mean, which a few skewed scores need.
    """
    value = interquartile_mean(*tasks)
    if min(task.shape[-1] for task in tasks) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    lows, highs = zip(*(_t_interval(tasks, share) for share in (TRIMMED, 0)), strict=True)
    return Estimate(value, np.minimum(*lows), np.maximum(*highs))


def _t_interval(tasks: Sequence[np.ndarray], trimmed: float) -> tuple[np.ndarray, np.ndarray]:
    """Seeds vary within each task, so tasks that differ add no uncertainty."""
    pooled = np.sort(np.concatenate(tasks, -1))
    count, cut = pooled.shape[-1], int(trimmed * pooled.shape[-1])
    kept = pooled[..., cut : count - cut]
    winsorized = [np.clip(task, kept[..., :1], kept[..., -1:]) for task in tasks]
    variance = sum(task.shape[-1] * task.var(-1, ddof=1) for task in winsorized)
    error = np.sqrt(variance * (count - 1) / count / (kept.shape[-1] * (kept.shape[-1] - 1)))
    # One task may hold all the noise, so only its seeds count as degrees of freedom.
    freedom = min(kept.shape[-1], *(task.shape[-1] for task in tasks)) - 1
    # Of two or three skewed scores, the usual level would cover only 93%.
    margin = stats.t.ppf(0.975 if count > 3 else 0.985, freedom) * error
    return kept.mean(-1) - margin, kept.mean(-1) + margin


def chance_to_beat(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    """That a run of ours scores above one of theirs on a random task; a tie counts half."""
    shares = [
        stats.mannwhitneyu(x, y, method="asymptotic").statistic / (len(x) * len(y))
        for x, y in zip(ours, theirs, strict=True)
    ]
    return float(np.mean(shares))
