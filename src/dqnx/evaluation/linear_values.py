"""The value of a policy from logged steps that it would have taken, in closed form.

With values that are linear in some features, fitted Q evaluation has a fixed point that one solve
gives (LSTD; Bradtke and Barto 1996). The estimate is then a weighted sum of rewards. Each weight
says how often the policy meets such a step, and with the TD errors it gives the variance.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from dqnx.logs.episodes import Episodes
from dqnx.replay.flags import TERMINAL

# What the steps settle less firmly than this stays as it was guessed.
DAMPING = 0.004
# Importance weights are followed for as long as they leave this many episodes in effect.
FEWEST_EPISODES = 30


class Solution(NamedTuple):
    mean: float
    as_guessed: float  # the same, had the values been left as they were
    variance: float
    weights: np.ndarray  # of each step
    values: np.ndarray  # of each frame


def solve(
    steps: Episodes,
    followed: np.ndarray,
    gamma: float,
    features: Any,
    guess: np.ndarray,
    importance: np.ndarray,
) -> Solution:
    """`followed` flags the steps that the policy would have taken. Each frame has a row of
    `features`, dense or one-hot, and a `guess` at its value, which those correct. Where a step has
    `importance`, the estimate is doubly robust (Jiang and Li 2016)."""
    before, after, first = steps.before[followed], steps.after[followed], steps.before[steps.starts]
    discount = np.where(steps.flags[followed] & TERMINAL, 0, gamma)
    reward, importance = steps.reward[followed], importance[followed]
    here = features[before]
    change = here - features[after] * discount[:, None]
    forward, backward = _solvers(here.T @ change, here.T @ here)

    guess_errors = reward + discount * guess[after] - guess[before]
    values = guess + features @ forward(here.T @ guess_errors)
    errors = reward + discount * values[after] - values[before]
    unexplained = features[first].T @ np.full(len(first), 1 / len(first)) - change.T @ importance
    weights, misses = np.zeros((2, len(steps)))
    weights[followed] = importance + here @ backward(unexplained)
    misses[followed] = weights[followed] * errors

    # Errors within an episode may go together, but a few episodes cannot show their spread.
    at_start = (values[first] - values[first].mean()) / len(first)
    by_episode = np.add.reduceat(misses, steps.starts) + at_start
    variance = max(len(first) * by_episode.var(), misses @ misses + at_start @ at_start)
    as_guessed = guess[first].mean() + importance @ guess_errors
    return Solution(
        values[first].mean() + importance @ errors, as_guessed, variance, weights, values
    )


def importance_of(steps: Episodes, followed: np.ndarray, gamma: float) -> np.ndarray:
    """Each step's discounted importance weight, normalized over the episodes at its time (Thomas
    and Brunskill 2016). Zeros if the log has no probabilities."""
    if steps.probability is None:
        return np.zeros(len(steps))
    times, numbers, starts = steps.times, steps.numbers, steps.starts

    def so_far(values: np.ndarray) -> np.ndarray:
        total = np.cumsum(values, dtype=float)
        return total - (total - values)[starts][numbers]

    ratios = np.exp(np.minimum(so_far(-np.log(steps.probability)), 300)) * (so_far(~followed) == 0)
    ended = steps.flags & TERMINAL > 0

    def at_each_time(values: np.ndarray) -> np.ndarray:
        """An episode that has really ended keeps its weight."""
        kept = np.bincount(times[ended] + 1, values[ended], minlength=times.max() + 2)
        return np.bincount(times, values) + np.cumsum(kept)[:-1]

    total, squares = at_each_time(ratios), at_each_time(ratios**2)
    enough = np.logical_and.accumulate((total > 0) & (total**2 >= FEWEST_EPISODES * squares))
    return np.where(enough[times], gamma**times * ratios / np.where(enough, total, 1)[times], 0)


def whitened(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A constant, and the directions in which those rows vary."""
    centred = features - features[rows].mean(0)
    sample = centred[rows].astype(float)
    power, directions = np.linalg.eigh(sample.T @ sample / len(rows))
    kept = power > 1e-6 * power[-1]
    scaled = centred @ (directions[:, kept] / np.sqrt(power[kept]))
    return np.column_stack([np.ones(len(features)), scaled])


def _solvers(system: Any, gram: Any) -> tuple[Any, Any]:
    """For the system, and for its transpose."""
    if scipy.sparse.issparse(system):
        unseen = scipy.sparse.diags_array(1e-9 + (gram.diagonal() == 0))
        factors = scipy.sparse.linalg.splu((system + unseen).tocsc())
        return factors.solve, lambda vector: factors.solve(vector, "T")
    inverse = np.linalg.solve(system.T @ system + DAMPING**2 * gram @ gram, system.T)
    return inverse.__matmul__, inverse.T.__matmul__
