"""Measures whether what came before tells more than the observation does.

Two regressions predict each step's outcome: its reward, and how the observation changes. The first
has the observation and the action. The second gets what the first left over, and the past. Both
are scored on steps that they have not seen.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

LAGS = 4
RANDOM_FEATURES = 192
MOST_INPUTS, MOST_PAST_INPUTS, MOST_ACTIONS = 64, 8, 4
FEWEST_STEPS = 60
RIDGES = (1e-4, 1e-2, 1.0)  # for each row


class Stretch(NamedTuple):
    """Steps of one env after another, each env's in order."""

    seen: Float[np.ndarray, "steps features"]
    next_seen: Float[np.ndarray, "steps features"]
    action: Int[np.ndarray, " steps"]
    reward: Float[np.ndarray, " steps"]
    first: Bool[np.ndarray, " steps"]


def history_gain(stretch: Stretch) -> float:
    """The largest share of an outcome's variance that only the past explains."""
    draws = np.random.default_rng(0)
    spread = stretch.seen.std(0)
    if not spread.any():
        return 0.0
    seen, next_seen = (
        ((x - stretch.seen.mean(0))[:, spread > 0] / spread[spread > 0]).clip(-5, 5)
        for x in stretch[:2]
    )
    common = np.argsort(-np.bincount(stretch.action))[:MOST_ACTIONS]
    actions = (stretch.action[:, None] == common).astype(np.float32)
    now = _narrowed(seen, MOST_INPUTS, draws)
    inputs = np.hstack([now, actions])
    weights = draws.normal(size=(inputs.shape[1] + 1, RANDOM_FEATURES)) / inputs.shape[1] ** 0.5
    bent = np.maximum(inputs @ weights[1:] + weights[0], 0)
    present = np.hstack([_by_action(now, actions), bent])
    past = _by_action(
        _past(_narrowed(seen, MOST_PAST_INPUTS, draws), actions, stretch.first), actions
    )

    usable = actions.any(1)
    # Where one reward is the rule, the others are what there is to explain.
    values, counts = np.unique(stretch.reward, return_counts=True)
    telling = usable & (
        (stretch.reward != values[counts.argmax()]) | (counts.max() < 0.9 * len(usable))
    )
    gains = [_gain(present[telling], past[telling], stretch.reward[telling, None])]
    if seen.shape[1] <= MOST_INPUTS:  # Else the first regression has not seen all that is there.
        gains.append(_gain(present[usable], past[usable], (next_seen - seen)[usable]))
    return max(gains)


def _narrowed(x: np.ndarray, most: int, draws: np.random.Generator) -> np.ndarray:
    width = x.shape[1]
    return x if width <= most else x @ draws.normal(size=(width, most)) / width**0.5


def _by_action(x: np.ndarray, actions: np.ndarray) -> np.ndarray:
    with_bias = np.hstack([x, np.ones((len(x), 1))])
    return (with_bias[:, None] * actions[..., None]).reshape(len(x), -1)


def _past(seen: np.ndarray, actions: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The changes since the last few steps, the last action, and the episode's first view."""
    steps = np.arange(len(seen))
    start = np.maximum.accumulate(np.where(first, steps, 0))
    earlier = [np.maximum(steps - lag, start) for lag in range(1, LAGS + 1)]
    changes = np.hstack([seen - seen[rows] for rows in earlier])
    return np.hstack(
        [
            seen,
            changes / (changes.std(0) + 1e-9),
            actions[earlier[0]] * ~first[:, None],
            seen[start],
        ]
    )


def _gain(present: np.ndarray, past: np.ndarray, outcomes: np.ndarray) -> float:
    spread = outcomes.std(0) if len(outcomes) >= FEWEST_STEPS else np.zeros(0)
    if not (spread > 1e-6).any():
        return 0.0
    outcomes = (outcomes - outcomes.mean(0))[:, spread > 1e-6] / spread[spread > 1e-6]
    # In blocks, since neighbouring steps are alike.
    fold = np.arange(len(outcomes)) * 16 // len(outcomes) % 2 == 0
    left = _unexplained(present, outcomes, fold)
    gains = np.square(left) - np.square(_unexplained(past, left, fold))
    # A few odd steps, such as crashes, must not decide it.
    return float((gains.mean(0) - 3 * gains.std(0) / len(gains) ** 0.5).max())


def _unexplained(inputs: np.ndarray, outcomes: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """What ridge regression leaves of each half when fitted on the other, at its best."""
    left = np.repeat(outcomes[None], len(RIDGES) + 1, 0)
    for fitted in (fold, ~fold):
        x = inputs[fitted].astype(np.float32)
        gram, moments = (x.T @ x).astype(float), x.T @ outcomes[fitted]
        for tried, ridge in zip(left, RIDGES, strict=False):
            weights = np.linalg.solve(gram + ridge * len(x) * np.eye(len(gram)), moments)
            tried[~fitted] -= inputs[~fitted] @ weights
    best = np.square(left).mean(1).argmin(0)
    return left[best, :, np.arange(outcomes.shape[1])].T
