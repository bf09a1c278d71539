"""The Bellman target, and the rules that say what the next state is worth.

    target = reward + bonus + discount · Σ weight(a′) · Q_target(s′, a′)

A target rule gives the weights and the bonus for one transition. A head (`model/heads.py`) applies
`backup` to its own form of the value, and `learner.py` descends on the difference.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from dqnx.model.backup import backup
from dqnx.xla.dials import Dial
from dqnx.xla.fusion import on_cpu


class Lookahead(NamedTuple):
    """What a target rule may read, in reward units. A masked action's value is −inf.

    A field that no rule reads is never computed.
    """

    next_target: Float[Array, " actions"]  # Q(s′, ·) by the target network
    next_online: Float[Array, " actions"]  # Q(s′, ·) by the online network
    target: Float[Array, " actions"]  # Q(s, ·) by the target network
    action: Int[Array, ""]
    discount: Float[Array, ""]  # γⁿ, or 0 after a terminal step
    unit: Float[Array, ""]  # the size of values that the network sees as 1


# Gives weights over the next actions, or those and a bonus.
TargetRule = Callable[[Lookahead], Array | tuple[Array, Array]]


def greedy(q: Float[Array, "*batch actions"]) -> Float[Array, "*batch actions"]:
    if not on_cpu():  # There, XLA may round q and its maximum differently, and nothing would match.
        return jax.nn.one_hot(q.argmax(-1), q.shape[-1])
    # Two plain reductions are several times quicker than XLA's argmax.
    actions = jnp.arange(q.shape[-1], dtype=jnp.float32)
    first_best = jnp.where(q == q.max(-1, keepdims=True), actions, jnp.inf).min(-1, keepdims=True)
    return jnp.float32(actions == first_best)


def plain(ahead: Lookahead) -> Array:
    """Mnih et al. 2015: the target network both picks and values the next action."""
    return greedy(ahead.next_target)


def double(ahead: Lookahead) -> Array:
    """Van Hasselt et al. 2016: the online network picks, so the two errors do not add up."""
    return greedy(ahead.next_online)


@dataclasses.dataclass(frozen=True)
class Munchausen:
    """Vieillard et al. 2020: a soft next policy, and the taken action's log-policy as a bonus."""

    alpha: Dial[float]
    tau: Dial[float]
    double: bool

    def __call__(self, ahead: Lookahead) -> tuple[Array, Array]:
        tau = self.tau * ahead.unit
        taken = tau * jax.nn.log_softmax(ahead.target / tau)[ahead.action]
        policy = jax.nn.softmax((ahead.next_online if self.double else ahead.next_target) / tau)
        entropy = jax.scipy.special.entr(policy).sum()
        # The paper clips at −1 with τ = 0.03; both follow the unit.
        return policy, self.alpha * jnp.maximum(taken, -ahead.unit) + ahead.discount * tau * entropy


def traced_surplus(
    reward: Float[Array, " batch"],
    discount: Float[Array, " batch"],
    next_value: Float[Array, " batch"],
    trace: Float[Array, "sequence time"],
) -> Float[Array, " batch"]:
    """What each step's λ-return has over its one-step target (Peng and Williams 1996)."""

    def step(later_return: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, next_value, trace = now
        surplus = discount * trace * (later_return - next_value)
        return reward + discount * next_value + surplus, surplus

    in_time = tuple(x.reshape(trace.shape).T for x in (reward, discount, next_value, trace))
    return jax.lax.scan(step, jnp.zeros(len(trace)), in_time, reverse=True)[1].T.ravel()


def td_target(
    reward: ArrayLike, gamma: ArrayLike, next_q: ArrayLike, terminated: ArrayLike = False
) -> Array:
    """r + γ · max Q(s′, ·), or r alone after a terminal step. Takes one step or a batch."""
    return double_td_target(reward, gamma, next_q, next_q, terminated)


def double_td_target(
    reward: ArrayLike,
    gamma: ArrayLike,
    next_online_q: ArrayLike,
    next_target_q: ArrayLike,
    terminated: ArrayLike = False,
) -> Array:
    """The online values pick the next action, and the target values say what it is worth."""
    weights = greedy(jnp.asarray(next_online_q))
    next_value = jnp.where(weights > 0, jnp.asarray(next_target_q), 0.0).sum(-1)
    return backup(reward, jnp.where(jnp.asarray(terminated), 0.0, gamma), next_value)
