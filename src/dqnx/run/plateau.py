"""Says from a run's log whether training longer would still help."""

import math

import numpy as np

from dqnx.reports.diagnosis import Log, no_signal

SMOOTHING = 3  # evaluations
# The second half of a run must add this share of the lead on random play.
LEAST_GAIN = 0.02
# As shares of the usual steps: the shortest run, and the longest.
SHORTEST, LONGEST = 0.4, 10
SPANS = 8  # of a run, over each of which its exploring returns are averaged


def has_levelled_off(log: Log, steps: int, usual_steps: int) -> bool:
    """Whether the second half of the run so far has added nothing to the first.

    A run that has yet to beat random play gets its usual steps, and one that has seen no reward
    is never done.
    """
    # Evaluations that are cut short say less than training's own episodes do. Such a run's usual
    # steps are few, and a pause in its learning can last half of them.
    limited = log.settings.eval_limit > 0
    if steps < (1 if limited else SHORTEST) * usual_steps or no_signal(log):
        return False
    halves = (_exploring_halves if limited else _greedy_halves)(log, steps)
    if halves is None:
        return False
    before, since, noise = halves
    lead = max(before, since) - log.random
    if not lead > 2 * (noise + log.error(log.random_std)) and steps < usual_steps:
        return False
    return bool(since - before <= max(LEAST_GAIN * lead, noise))


def _exploring_halves(log: Log, steps: int) -> tuple[float, float, float] | None:
    spans, returns = np.ceil(SPANS * log.columns["step"] / steps), log.columns["exploring_return"]
    groups = [returns[(spans == span) & np.isfinite(returns)] for span in range(1, SPANS + 1)]
    if min(map(len, groups)) < 2:
        return None
    means, half = [group.mean() for group in groups], SPANS // 2
    noise = np.median([group.std(ddof=1) / math.sqrt(len(group)) for group in groups[half:]])
    return max(means[:half]), max(means[half:]), float(noise)


def _greedy_halves(log: Log, steps: int) -> tuple[float, float, float] | None:
    """The top of each half of the run, and the standard error of either."""
    evaluated = np.isfinite(log.columns["eval_return"])
    in_first_half = int((log.columns["step"][evaluated] <= steps / 2).sum())
    if min(in_first_half, len(log.greedy) - in_first_half) < SMOOTHING:
        return None
    # Entry i is the mean of the evaluations from i on.
    smooth = np.convolve(log.greedy, np.full(SMOOTHING, 1 / SMOOTHING), "valid")
    before, since = smooth[: in_first_half - SMOOTHING + 1].max(), smooth[in_first_half:].max()
    noise = log.error(float(np.median(log.values("eval_std")[in_first_half:]))) / math.sqrt(
        SMOOTHING
    )
    return before, since, noise
