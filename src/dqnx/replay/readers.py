"""What is built from stored steps. A sampler says which steps, and a reader makes their batch."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from dqnx.replay.flags import EXPLORED, FIRST, TERMINAL
from dqnx.replay.ring import Replay, Ring
from dqnx.settings.schedule import Ramp


class Batch(NamedTuple):
    stack: Shaped[Array, "batch stack words"]
    action: Int[Array, " batch"]
    reward: Float[Array, " batch"]  # the discounted sum over the window
    discount: Float[Array, " batch"]  # of the value that follows it; 0 after a terminal step
    next_stack: Shaped[Array, "batch stack words"]


class Reader(Protocol):
    def read(self, ring: Ring, replay: Replay, starts: Int[Array, " batch"], step: Any) -> Batch:
        """`step` is the time on the schedules' clock."""


@dataclasses.dataclass(frozen=True)
class NStep:
    """n-step returns. A window ends early with its episode, or at the newest step."""

    gamma: float
    length: Ramp
    greedy: bool = False  # It also ends before an action that was not greedy.

    def read(self, ring: Ring, replay: Replay, starts: Int[Array, " batch"], step: Any) -> Batch:
        stop_flags = FIRST | EXPLORED if self.greedy else FIRST
        length = self.length.whole_at(step)
        first = last = ring.records_at(replay, starts)
        reward, discount = ring.events_of(first).reward, jnp.full(len(starts), self.gamma)
        position, going = starts, jnp.ones(len(starts), bool)
        for ahead in range(1, int(self.length.start)):
            position = ring.successor(position)
            following = ring.records_at(replay, position)
            event = ring.events_of(following)
            going &= (position < replay.step_count) & (ring.events_of(last).flags & TERMINAL == 0)
            going &= (event.flags & stop_flags == 0) & (ahead < length)
            reward += jnp.where(going, discount * event.reward, 0)
            discount = jnp.where(going, discount * self.gamma, discount)
            last = jnp.where(going[:, None], following, last)
        return Batch(
            stack=ring.stack_before(replay, first),
            action=ring.events_of(first).action,
            reward=reward,
            discount=jnp.where(ring.events_of(last).flags & TERMINAL, 0, discount),
            next_stack=ring.stack_after(replay, last),
        )
