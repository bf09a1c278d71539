"""What is built from stored steps. A sampler says which steps, and a reader makes their batch."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from dqnx.replay.flags import ABSENT, ENDED, EXPLORED, FIRST, HANDED_OVER, TERMINAL, merit_of
from dqnx.replay.ring import Replay, Ring
from dqnx.settings.schedule import Ramp
from dqnx.xla.dials import Dial

Starts = Int[Array, " starts"]


class Batch(NamedTuple):
    stack: Shaped[Array, "batch stack words"]
    action: Int[Array, "batch ..."]
    reward: Float[Array, " batch"]  # the discounted sum over the window
    discount: Float[Array, " batch"]  # of the value that follows it; 0 after a terminal step
    next_stack: Shaped[Array, "batch stack words"]
    present: Bool[Array, " batch"] | None = None  # False for a row that only fills a place
    # If the batch is sequences of steps: which begin an episode, and each one's share of the
    # return of the step after it.
    first: Bool[Array, "sequence time"] | None = None
    trace: Float[Array, "sequence time"] | None = None
    merit: Float[Array, " batch"] | None = None  # of a logged step


class Reader(Protocol):
    @property
    def span(self) -> int:
        """The rows of the batch that each start gives, one after another."""

    def read(self, ring: Ring, replay: Replay, starts: Starts, step: Any, key: Any = None) -> Batch:
        """`step` is the time on the schedules' clock."""


def discount_of(gamma: float, flags: Array) -> Array:
    """In a zero-sum game, what the next mover can win is what this one stands to lose."""
    return jnp.where(flags & HANDED_OVER, -gamma, gamma)


@dataclasses.dataclass(frozen=True)
class NStep:
    """n-step returns. A window ends early with its episode, or at the newest step."""

    gamma: Dial[float]
    length: Ramp
    greedy: bool = False  # It also ends before an action that was not greedy.
    has_absences: bool = False
    span = 1

    def read(self, ring: Ring, replay: Replay, starts: Starts, step: Any, key: Any = None) -> Batch:
        stop_flags = FIRST | EXPLORED if self.greedy else FIRST
        length = self.length.whole_at(step)
        first = last = ring.records_at(replay, starts)
        opening = ring.events_of(first)
        reward, discount = opening.reward, discount_of(self.gamma, opening.flags)
        position, going = starts, jnp.ones(len(starts), bool)
        for ahead in range(1, int(self.length.start)):
            position = ring.successor(position)
            following = ring.records_at(replay, position)
            event = ring.events_of(following)
            going &= (position < replay.step_count) & (ring.events_of(last).flags & TERMINAL == 0)
            going &= (event.flags & stop_flags == 0) & (ahead < length)
            reward += jnp.where(going, discount * event.reward, 0)
            discount = jnp.where(going, discount * discount_of(self.gamma, event.flags), discount)
            last = jnp.where(going[:, None], following, last)
        return Batch(
            stack=ring.stack_before(replay, first),
            action=opening.action,
            reward=reward,
            discount=jnp.where(ring.events_of(last).flags & TERMINAL, 0, discount),
            next_stack=ring.stack_after(replay, last),
            present=opening.flags & ABSENT == 0 if self.has_absences else None,
            merit=merit_of(opening.flags),
        )


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Runs of one env's steps, for λ-returns and for memory. A run goes on into the next episode,
    so that short episodes waste nothing."""

    gamma: Dial[float]
    span: int
    trace_decay: Dial[float]
    greedy: bool = False  # A return is cut before an action that was not greedy.

    def steps_from(self, ring: Ring, replay: Replay, starts: Starts) -> Int[Array, "starts time"]:
        """A run that would pass the newest step begins earlier, as far as there are steps."""
        past_newest = self.span - 1 - (replay.step_count - 1 - starts) // ring.num_envs
        back = jnp.clip(past_newest, 0, (starts - replay.oldest) // ring.num_envs)
        return ring.successor(starts[:, None], jnp.arange(self.span) - back[:, None])

    def read(self, ring: Ring, replay: Replay, starts: Starts, step: Any, key: Any = None) -> Batch:
        steps = self.steps_from(ring, replay, starts)
        stored = steps < replay.step_count
        records = ring.records_at(replay, jnp.where(stored, steps, starts[:, None]).ravel())
        event = ring.events_of(records)
        flags = jnp.where(stored, event.flags.reshape(steps.shape), FIRST | ABSENT)
        next_flags = jnp.pad(flags[:, 1:], ((0, 0), (0, 1)), constant_values=FIRST)
        stop_flags = FIRST | EXPLORED if self.greedy else FIRST
        goes_on = (flags & (TERMINAL | ENDED) == 0) & (next_flags & stop_flags == 0)
        return Batch(
            stack=ring.stack_before(replay, records),
            action=event.action,
            reward=event.reward,
            discount=jnp.where(event.flags & TERMINAL, 0, discount_of(self.gamma, event.flags)),
            next_stack=ring.stack_after(replay, records),
            present=flags.ravel() & ABSENT == 0,
            first=flags & FIRST > 0,
            trace=self.trace_decay * goes_on,
            merit=merit_of(event.flags),
        )
