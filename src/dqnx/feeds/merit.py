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

# Steps of episodes in this top share count in full.
TOP_SHARE = 0.2
LEAST_MERIT = 0.01
LEAST_DRAWN = 0.1  # as a share of the mean rate
REGRESSED_STEPS, RIDGE = 20_000, 1e-3


def merits(episodes: Episodes, sharpness: float) -> np.ndarray:
    """From `LEAST_MERIT` to 1, for each step. Each standard deviation below the top divides it
    by e to the power of `sharpness`."""
    returns = np.add.reduceat(episodes.reward, episodes.starts, dtype=float)[episodes.numbers]
    below = np.maximum(np.quantile(returns, 1 - TOP_SHARE) - returns, 0)
    # The return of a single step says more about luck, and about its state, than about skill.
    sharpness *= 1 - (len(episodes.starts) / len(episodes)) ** 0.5
    # Nor does a gap that one step's reward can make.
    spread = max(returns.std(), np.ptp(episodes.reward)) or 1
    return np.maximum(np.exp(-sharpness * below / spread), LEAST_MERIT)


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
