"""Compares scores over seeds as Agarwal et al. 2021 advise. Scores are one array for each task."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis=axis)


def estimate(tasks: Sequence[np.ndarray], resamples: int = RESAMPLES) -> Estimate:
    """The interquartile mean over the last axis, with a 95% interval from resampling the seeds of
    each task apart. With one seed there is no interval."""
    value = interquartile_mean(*tasks)
    if min(task.shape[-1] for task in tasks) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    bootstrap = functools.partial(stats.bootstrap, method="percentile", axis=-1, rng=0)
    result = bootstrap(tasks, interquartile_mean, n_resamples=resamples)
    return Estimate(value, *result.confidence_interval)


def chance_to_beat(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    """That a run of ours scores above one of theirs on a random task; a tie counts half."""
    shares = [
        stats.mannwhitneyu(x, y, method="asymptotic").statistic / (len(x) * len(y))
        for x, y in zip(ours, theirs, strict=True)
    ]
    return float(np.mean(shares))
