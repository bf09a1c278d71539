"""An agent's value from a log alone, and whether the log can tell it."""

import dataclasses
import math
from collections.abc import Callable, Iterable

import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.stats
from jaxtyping import Array

from dqnx.agent import Agent
from dqnx.errors import Uncovered
from dqnx.evaluation.linear_values import Solution, importance_of, solve, whitened
from dqnx.feeds.along import at_each_frame
from dqnx.logs.episodes import Episodes
from dqnx.model.model import Model, Policy, Stacks
from dqnx.model.network import VECTOR
from dqnx.replay.flags import TERMINAL

# No number is given if more of the agent's steps than this are hardly covered.
MOST_UNCOVERED = 0.2
# Nor if the interval reaches further than this share of the returns' size.
WIDEST_MARGIN = 0.5
FEWEST_STEPS = 30
# A log is a table of states if no more of its steps than this are alone in theirs.
LONE_SHARE = 0.05
PROBES, NEIGHBOURS_FROM, FEWEST_NEIGHBOURS = 600, 20_000, 30
WIDEST_VIEW = 256

# From steps whose frames are vectors, to several fits of their values: for each, the features and
# the value of every vector in a second array.
FitValues = Callable[[Episodes, np.ndarray], Iterable[tuple[np.ndarray, np.ndarray]]]


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The discounted return from the log's first states, and its 95% interval."""

    mean: float
    low: float
    high: float
    logged: float  # the same return of whoever made the log
    uncovered: float  # the share of the agent's steps that the log hardly covers
    agreement: float  # the share of the logged actions that the agent would take
    gamma: float
    doubly_robust: bool

    def __str__(self) -> str:
        return (
            f"Discounted return {self.mean:.4g} (95% interval {self.low:.4g} to {self.high:.4g}, "
            f"gamma {self.gamma:g}), against {self.logged:.4g} in the log.\n"
            f"The agent takes {self.agreement:.0%} of the logged actions, and the log "
            f"covers {1 - self.uncovered:.0%} of what it would do."
        )


def estimate_from(agent: Agent, steps: Episodes, gamma: float, fit_values: FitValues) -> Estimate:
    """Raises `Uncovered` if the steps cannot support a number."""
    model = agent.model
    chosen = at_each_frame(_greedy, model, agent.policy, steps)
    followed = _same(chosen[steps.before], steps.action)
    if np.count_nonzero(followed) < min(FEWEST_STEPS, len(steps) / 2):
        raise _refusal(1 - followed.mean())
    importance = importance_of(steps, followed, gamma)
    states = _states(model, steps)
    if states is None:
        views = at_each_frame(_view, model, agent.policy, steps)
        result = _by_networks(steps, followed, chosen, gamma, importance, views, fit_values)
    else:
        result = _by_table(steps, followed, gamma, importance, states)
    mean, margin, logged, uncovered = map(float, result)
    spread = np.add.reduceat(steps.reward * gamma**steps.times, steps.starts).std()
    if not margin <= WIDEST_MARGIN * max(abs(mean), abs(logged), abs(mean - logged), 2 * spread):
        raise _refusal(uncovered, f"its interval would be ±{margin:.3g}, which says nothing")
    agreement, robust = float(followed.mean()), bool(importance.any())
    return Estimate(mean, mean - margin, mean + margin, logged, uncovered, agreement, gamma, robust)


def _by_table(
    steps: Episodes, followed: np.ndarray, gamma: float, importance: np.ndarray, states: np.ndarray
) -> tuple[float, ...]:
    """Exact for the log's own frequencies. An episode that reaches a state in which the agent's
    action was never logged counts as uncovered, and the interval spans what may follow."""
    features = scipy.sparse.csr_array((np.ones(len(states)), states, np.arange(len(states) + 1)))
    unknown = ~np.isin(states, states[steps.before[followed]])
    plain = solve(steps, followed, gamma, features, np.zeros(len(states)), importance)
    uncovered = _visits(steps, plain.weights, gamma) @ unknown
    if uncovered > MOST_UNCOVERED:
        raise _refusal(uncovered)
    # It may be stuck there for good, on poor rewards.
    stuck = np.quantile(steps.reward, 0.05) / max(1 - gamma, 1 / steps.lengths.max())
    known = plain.values[~unknown]
    worst, best = min(known.min(), stuck), known.max()
    guess = unknown * (worst + best) / 2
    result = solve(steps, followed, gamma, features, guess, importance)
    margin = _margin(result.variance, len(steps.starts)) + uncovered * (best - worst) / 2
    logged = _logged(steps, gamma, features, np.where(unknown, known.mean(), plain.values))
    return result.mean, margin, logged, uncovered


def _by_networks(
    steps: Episodes,
    followed: np.ndarray,
    chosen: np.ndarray,
    gamma: float,
    importance: np.ndarray,
    views: np.ndarray,
    fit_values: FitValues,
) -> tuple[float, ...]:
    """Networks learn the agent's values, and their last layers are then solved exactly. The
    interval has the noise of the log, and the differences between the networks."""
    own = dataclasses.replace(steps, seen=views).take(np.flatnonzero(followed))
    results: list[Solution] = []
    for learned, guess in fit_values(own, views):
        features = whitened(learned, steps.before[followed])
        results.append(solve(steps, followed, gamma, features, guess, importance))
    visits = [_visits(steps, result.weights, gamma) for result in results]
    # States beyond those of the log can only be made of its own by subtracting some.
    beyond = np.mean([-each.clip(None, 0).sum() / each.clip(0).sum() for each in visits])
    uncovered = max(float(beyond), _untried(steps, chosen, views, np.mean(visits, 0)))
    if uncovered > MOST_UNCOVERED:
        raise _refusal(uncovered)
    means = np.array([(result.mean, result.as_guessed) for result in results])
    noise = _margin(float(np.mean([result.variance for result in results])), len(steps.starts))
    margin = math.hypot(noise, _margin(means.var(ddof=1), means.size))
    logged = _logged(steps, gamma, whitened(learned, steps.before), guess)
    return means.mean(), margin, logged, uncovered


def _logged(steps: Episodes, gamma: float, features: np.ndarray, guess: np.ndarray) -> float:
    """What its episodes earned, and where one was cut, what would have followed."""
    importance = gamma**steps.times / len(steps.starts)
    return solve(steps, np.ones(len(steps), bool), gamma, features, guess, importance).mean


def _visits(steps: Episodes, weights: np.ndarray, gamma: float) -> np.ndarray:
    """The agent's discounted visits to each frame, in one episode."""
    size, first = len(steps.seen), steps.before[steps.starts]
    onward = np.where(steps.flags & TERMINAL, 0, gamma * weights)
    return np.bincount(first, minlength=size) / len(first) + np.bincount(steps.after, onward, size)


def _untried(steps: Episodes, chosen: np.ndarray, views: np.ndarray, visits: np.ndarray) -> float:
    """The share of those visits at which none of the nearest logged steps took the same action."""
    draws, shares = np.random.default_rng(0), visits.clip(0)
    probes = draws.choice(len(shares), PROBES, p=shares / shares.sum())
    others = draws.permutation(len(steps))[:NEIGHBOURS_FROM]
    actions = len(np.unique(steps.action[others], axis=0))
    count = min(max(FEWEST_NEIGHBOURS, 4 * actions), len(others) // 10 + 1)
    near = views[steps.before[others]]
    distances = np.square(near).sum(-1) - 2 * views[probes] @ near.T
    nearest = others[np.argpartition(distances, count - 1)[:, :count]]
    return 1 - _same(steps.action[nearest], chosen[probes, None], lead=2).any(-1).mean()


def _states(model: Model, steps: Episodes) -> np.ndarray | None:
    """A number for each frame, if the agent sees nothing else and they come again and again."""
    if model.tail or model.frame_stack > 1:
        return None
    rows = np.ascontiguousarray(steps.seen).view(f"V{model.layout.nbytes}").ravel()
    _, states = np.unique(rows, return_inverse=True)
    counts = np.bincount(states[steps.before])
    return states if np.count_nonzero(counts == 1) <= LONE_SHARE * len(steps) else None


def _same(ours: np.ndarray, theirs: np.ndarray, lead: int = 1) -> np.ndarray:
    equal = ours == theirs
    return equal.all(tuple(range(lead, equal.ndim)))


def _margin(variance: float, samples: int) -> float:
    return float(scipy.stats.t.ppf(0.975, max(samples - 1, 1))) * math.sqrt(variance)


def _refusal(share: float, reason: str = "") -> Uncovered:
    share = min(float(share), 1.0)
    reason = reason or f"{share:.0%} of the time it would do what the log hardly covers"
    error = Uncovered(
        f"The log cannot tell this agent's value: {reason}. Log more episodes, with some of the "
        "agent's own actions or random ones among them."
    )
    error.share = share
    return error


def _greedy(model: Model, policy: Policy, stacks: Stacks) -> Array:
    return model.layout.actions.best(model.q_values(policy, stacks), jnp)


def _view(model: Model, policy: Policy, stacks: Stacks) -> Array:
    """All that the agent's choice depends on, as a short vector."""
    vector, pieces = model.inputs(policy.scaling, stacks).get(VECTOR), []
    if vector is not None and vector.shape[-1] <= WIDEST_VIEW:
        pieces.append(vector)
    if model.convolves or model.tail or not pieces:
        features = model.forward(policy, stacks).features
        pieces.append(features * (4 / math.sqrt(features.shape[-1])))
    return jnp.concatenate(pieces, -1)
