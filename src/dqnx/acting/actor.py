"""The actor: from what the envs see to exploring actions, as pure functions."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from dqnx.acting.explorers import Explorer, View
from dqnx.model.model import Model, Policy, Stacks
from dqnx.settings.schedule import Ramp
from dqnx.xla.fusion import one_copy_of
from dqnx.xla.keys import ACT, NOISE, stream_keys


class Published(NamedTuple):
    """What the actor gets from the learner's side, after each chunk of steps."""

    policy: Policy
    knowledge: Any  # the explorer's


class Clock(NamedTuple):
    seed: UInt32[Array, ""]
    draws: UInt32[Array, ""]  # actions drawn so far
    steps: UInt32[Array, ""]
    episodes: UInt32[Array, ""]


@dataclasses.dataclass(frozen=True)
class Epsilon:
    ramp: Ramp
    random_steps: int  # at the start

    def at(self, steps: Any, episodes: Any) -> Any:
        value = self.ramp.at(steps, episodes)
        return value + (1 - value) * (steps < self.random_steps) if self.random_steps else value


@dataclasses.dataclass(frozen=True)
class Actor:
    model: Model
    explorer: Explorer
    epsilon: Epsilon

    def act(
        self, published: Published, memory: Any, stacks: Stacks, clock: Clock
    ) -> tuple[Int[Array, " env"], Bool[Array, " env"], Any]:
        """Each env's action, whether it is not the greedy one, and the explorer's new memory."""
        policy, envs = published.policy, len(stacks)
        keys = stream_keys(clock.seed, ACT, clock.draws + jnp.arange(envs, dtype=jnp.uint32))
        q = one_copy_of(self.model.q_values(policy, stacks, jax.random.fold_in(keys[0], NOISE)))
        epsilon = jnp.broadcast_to(self.epsilon.at(clock.steps, clock.episodes), envs)
        view = View(q, epsilon, keys, clock.steps, self.model.head.unit(policy.scaling))
        actions, memory = self.explorer.choose(view, memory, published.knowledge)

        chosen_q = jnp.where(actions[:, None] == jnp.arange(q.shape[1]), q, -jnp.inf).max(-1)
        allowed = chosen_q > -jnp.inf  # A user's own explorer cannot break a mask either.
        actions = jnp.where(allowed, actions, q.argmax(-1)).astype(jnp.int32)
        return actions, allowed & (chosen_q < q.max(-1)), memory
