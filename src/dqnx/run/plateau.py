"""Says from a run's log whether training longer would still help."""

import math

import numpy as np

from dqnx.reports.diagnosis import Log, no_signal

SMOOTHING = 3  # evaluations
# The second half of a run must add this share of the lead on random play.
LEAST_GAIN = 0.02
# As shares of the usual steps: the shortest run, and the longest.
SHORTEST, LONGEST = 0.4, 10


def has_levelled_off(log: Log, steps: int, usual_steps: int) -> bool:
    """Whether the second half of the run so far has added nothing to the first.

    A run that has yet to beat random play gets its usual steps, and one that has seen no reward
    is never done.
    """
    evaluated = np.isfinite(log.columns["eval_return"])
    in_first_half = int((log.columns["step"][evaluated] <= steps / 2).sum())
    if steps < SHORTEST * usual_steps or no_signal(log):
        return False
    if min(in_first_half, len(log.greedy) - in_first_half) < SMOOTHING:
        return False
    # Entry i is the mean of the evaluations from i on.
    smooth = np.convolve(log.greedy, np.full(SMOOTHING, 1 / SMOOTHING), "valid")
    before, since = smooth[: in_first_half - SMOOTHING + 1].max(), smooth[in_first_half:].max()
    noise = log.error(float(np.median(log.values("eval_std")[in_first_half:]))) / math.sqrt(
        SMOOTHING
    )
    lead = max(before, since) - log.random
    if not lead > 2 * (noise + log.error(log.random_std)) and steps < usual_steps:
        return False
    return bool(since - before <= max(LEAST_GAIN * lead, noise))
