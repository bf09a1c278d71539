"""How far each logged step is worth keeping close to.

A log often mixes good play with bad, and the commonest action is then a poor guide. So steps count
by their episode's return (Hong et al. 2023). Only the conservative term uses a step's own merit:
values that were learned by it would be those of good luck.
"""

import functools

import numpy as np

from dqnx.feeds.along import at_each_frame, features
from dqnx.logs.episodes import Episodes
from dqnx.model.model import Model, Policy
from dqnx.spaces import Layout

# Steps of episodes in this top share count in full.
TOP_SHARE = 0.2
LEAST_MERIT = 0.01
LEAST_DRAWN = 0.1  # as a share of the mean rate
CELL_WIDTH = 0.25  # in standard deviations
DOUBT_POWER, LEAST_DOUBT = 1.5, 1e-3
REGRESSED_STEPS, RIDGE = 20_000, 1e-3


def merits(episodes: Episodes, among: Episodes, sharpness: float) -> np.ndarray:
    """From `LEAST_MERIT` to 1, for each step. Each standard deviation below the top of `among`
    divides it by e to the power of `sharpness`."""
    returns = _returns(among)
    below = np.maximum(np.quantile(returns, 1 - TOP_SHARE) - _returns(episodes), 0)
    # The return of a single step says more about luck, and about its state, than about skill.
    sharpness *= 1 - (len(among.starts) / len(among)) ** 0.5
    # So do returns that differ by less than one step's reward can make them.
    spread = max(returns.std(), np.ptp(among.reward)) or 1
    sharpness *= (returns.std() / spread) ** 2
    return np.maximum(np.exp(-sharpness * below / spread), LEAST_MERIT)


def _returns(episodes: Episodes) -> np.ndarray:
    """Of each step's episode."""
    return np.add.reduceat(episodes.reward, episodes.starts, dtype=float)[episodes.numbers]


def merit_of_states(
    model: Model, policy: Policy, episodes: Episodes, merit: np.ndarray
) -> np.ndarray:
    """What each step's state alone says of its merit: a regression on the network's features.

    Drawing steps by this spends the updates where good play goes. It cannot tell how a step turned
    out, so a rare loss is learned at its true rate.
    """
    sample = slice(None, None, len(episodes) // REGRESSED_STEPS + 1)
    along = functools.partial(at_each_frame, features, model, policy, episodes)
    seen = along(frames=episodes.before[sample])
    centre, mean = seen.mean(0), merit[sample].mean()
    seen = (seen - centre).astype(float)
    gram = seen.T @ seen
    ridge = (RIDGE * gram.diagonal().mean() or 1) * np.eye(len(gram))
    slopes = np.linalg.solve(gram + ridge, seen.T @ (merit[sample] - mean)).astype(np.float32)
    expected = mean + along(lambda piece: (piece - centre) @ slopes, episodes.before)
    return expected.clip(LEAST_DRAWN * mean, 1)


def doubts(layout: Layout, episodes: Episodes) -> np.ndarray:
    """From 1 towards 0 for each step, as the log has more often tried other actions in its state.

    There the values speak for themselves, and the agent may do better than the log's habit.
    """
    _, cells = np.unique(_cells(layout, episodes.seen)[episodes.before], return_inverse=True)
    tried = np.full(cells.max() + 1, np.inf)
    for row, size in zip(
        layout.actions.by_row(episodes.action).T, layout.actions.row_sizes, strict=True
    ):
        pairs, counts = np.unique(cells * size + row, return_counts=True)
        usual = np.maximum.reduceat(counts, np.flatnonzero(np.diff(pairs // size, prepend=-1)))
        tried = np.minimum(tried, np.bincount(cells) - usual)
    return np.maximum((1 + tried) ** -DOUBT_POWER, LEAST_DOUBT)[cells]


def _cells(layout: Layout, frames: np.ndarray) -> np.ndarray:
    """A hash that frames share if their numbers are close, and all else is the same."""
    hashes, draws = np.zeros(len(frames), np.int64), np.random.default_rng(0)
    for name, field in layout.decode(frames).items():
        if name == "numbers":
            field = field.reshape(*field.shape[:2], -1).sum(-1, dtype=float)
            field = np.floor((field - field.mean(0)) / (CELL_WIDTH * field.std(0) + 1e-30))
        entries = field.reshape(len(field), -1)
        factors = draws.integers(1 << 62, size=entries.shape[1])
        hashes += np.einsum("fe,e->f", entries, factors, dtype=np.int64, casting="unsafe")
    return hashes
