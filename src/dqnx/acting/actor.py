"""The actor: from what the envs see to exploring actions, as pure functions."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from dqnx.acting.explorers import Explorer, View
from dqnx.acting.novelty import promise
from dqnx.model.memory import Carry
from dqnx.model.model import Model, Policy, Stacks
from dqnx.settings.schedule import Ramp
from dqnx.xla.dials import Dial
from dqnx.xla.fusion import one_copy_of
from dqnx.xla.keys import ACT, NOISE, stream_keys


class Published(NamedTuple):
    """What the actor gets from the learner's side, after each chunk of steps."""

    policy: Policy
    knowledge: Any  # the explorer's
    visits: Any = None  # with novelty


class Clock(NamedTuple):
    seed: UInt32[Array, ""]
    draws: UInt32[Array, ""]  # actions drawn so far
    steps: UInt32[Array, ""]
    episodes: UInt32[Array, ""]


@dataclasses.dataclass(frozen=True)
class Epsilon:
    ramp: Dial[Ramp]
    random_steps: Dial[int]  # at the start

    def at(self, steps: Any, episodes: Any) -> Any:
        value = self.ramp.at(steps, episodes)
        return value + (1 - value) * (steps < self.random_steps)


class Acted(NamedTuple):
    actions: Int[Array, "env ..."]
    explored: Bool[Array, " env"]  # whether it is not the greedy one
    memory: Any  # the explorer's
    carry: Carry | None  # the network's


@dataclasses.dataclass(frozen=True)
class Actor:
    """To the explorer, each row of each env is an env of its own."""

    model: Model
    explorer: Explorer
    epsilon: Epsilon

    def first_memory(self, envs: int) -> Any:
        return self.explorer.first_memory(envs * self.model.layout.actions.rows)

    def act(self, published: Published, memory: Any, stacks: Stacks, clock: Clock) -> Acted:
        model, policy, envs = self.model, published.policy, len(stacks)
        choices = model.layout.actions
        rows = envs * choices.rows

        def by_row(values: Array) -> Array:
            return choices.as_rows(values, xp=jnp).reshape(rows, -1)

        draws = clock.draws * choices.rows + jnp.arange(rows, dtype=jnp.uint32)
        keys = stream_keys(clock.seed, ACT, draws)
        forward = model.forward(policy, stacks, jax.random.fold_in(keys[0], NOISE))
        q = by_row(one_copy_of(model.masked_mean(forward.outputs, policy.scaling, stacks)))
        novelty = None
        if forward.novelty is not None:
            novelty = by_row(promise(model, policy.scaling, published.visits, stacks, forward))
        view = View(
            q=q,
            epsilon=jnp.broadcast_to(self.epsilon.at(clock.steps, clock.episodes), rows),
            keys=keys,
            steps=clock.steps,
            unit=model.head.unit(policy.scaling),
            env=jnp.arange(rows) // choices.rows,
            novelty=novelty,
        )
        actions, memory = self.explorer.choose(view, memory, published.knowledge)

        chosen_q = jnp.where(actions[:, None] == jnp.arange(q.shape[1]), q, -jnp.inf).max(-1)
        allowed = chosen_q > -jnp.inf  # A user's own explorer cannot break a mask either.
        actions = jnp.where(allowed, actions, q.argmax(-1)).astype(jnp.int32)
        explored = (allowed & (chosen_q < q.max(-1))).reshape(envs, -1).any(-1)
        return Acted(actions.reshape(envs, *choices.index_shape), explored, memory, forward.carry)
