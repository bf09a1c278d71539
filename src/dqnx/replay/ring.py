"""Stores steps, each frame once, and builds their stacks when they are read.

Two rings fill in order of arrival. One holds frames. The other holds a record for each step,
which numbers the frames it saw.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped

from dqnx.replay.flags import FIRST
from dqnx.replay.steps import FLAGS_WORD, Events, Steps, event_words, split_events

# Up to this size, the frame ring has room for even one-step episodes, of two frames each.
ROOMY_BYTES = 1 << 29

Records = Int[Array, "batch columns"]


class Replay(NamedTuple):
    frames: Shaped[Array, "slot words"]
    records: Int[Array, "slot columns"]  # stack + 1 frame numbers, then the event
    stacks: Int[Array, "env stack"]  # the frame numbers that each env now sees
    frame_count: Int[Array, ""]
    step_count: Int[Array, ""]
    oldest: Int[Array, ""]  # steps from here to step_count can be read


@dataclasses.dataclass(frozen=True)
class Ring:
    """The sizes of a replay, and the pure functions on it."""

    size: int
    num_envs: int
    chunk: int  # time steps in one call of `store`
    stack: int
    words: int
    word: np.dtype
    forget_first: int = 0  # steps that go before the ring is full
    rows: int = 1  # of an action

    @property
    def most_displaced(self) -> int:
        """The most steps that one call of `store` can push out."""
        return (2 * self.chunk + self.stack + 2) * self.num_envs

    @property
    def frame_slots(self) -> int:
        roomy = 2 * (self.size + self.most_displaced)
        if roomy * self.words * self.word.itemsize <= ROOMY_BYTES:
            return roomy
        return min(roomy, self.size + self.size // 50 + 2 * self.most_displaced)

    @property
    def tight(self) -> bool:
        """Whether short episodes can push frames out before their records go."""
        return self.frame_slots < 2 * (self.size + self.most_displaced)

    @property
    def drops_early(self) -> bool:
        """Whether a step can go before another takes its slot."""
        return self.tight or self.forget_first > 0

    def empty(self) -> Replay:
        zero = jnp.zeros((), jnp.int32)
        # All its memory is taken now, so a run that has begun cannot outgrow it.
        frames = jnp.zeros((self.frame_slots, self.words), self.word)
        records = jnp.zeros((self.size, self.stack + 1 + event_words(self.rows)), jnp.int32)
        stacks = jnp.zeros((self.num_envs, self.stack), jnp.int32)
        return Replay(frames, records, stacks, zero, zero, zero)

    def store(self, replay: Replay, steps: Steps) -> Replay:
        first = (steps.flags & FIRST) != 0
        written = replay.frame_count + jnp.cumsum(1 + first.ravel()).reshape(first.shape)
        next_number, first_number = written - 1, written - 2
        first_slot = jnp.where(first, first_number % self.frame_slots, self.frame_slots)
        frames = replay.frames.at[first_slot].set(steps.frame, mode="drop")
        frames = frames.at[next_number % self.frame_slots].set(steps.next_frame)

        # A step's stack is the previous step's, moved on by one; an episode's first frame repeats.
        numbers = [next_number]
        for depth in reversed(range(self.stack)):
            previous = jnp.concatenate([replay.stacks[None, :, depth], numbers[0][:-1]])
            numbers.insert(0, jnp.where(first, first_number, previous))
        new = jnp.concatenate([jnp.stack(numbers, -1), steps.events], -1)
        slots = (replay.step_count + jnp.arange(first.size)) % self.size
        records = replay.records.at[slots].set(new.reshape(first.size, -1))

        frame_count, step_count = written[-1, -1], replay.step_count + first.size
        oldest = jnp.maximum(replay.oldest, step_count - self.size)
        if self.forget_first:
            kept = jnp.maximum(step_count // 3, max(self.size // 5, first.size))
            oldest = jnp.maximum(oldest, jnp.minimum(step_count - kept, self.forget_first))
        if self.tight:
            suspects = oldest + jnp.arange(self.most_displaced)
            lost = records[suspects % self.size, 0] < frame_count - self.frame_slots
            oldest = jnp.where(lost & (suspects < step_count), suspects + 1, oldest).max()
        stacks = new[-1, :, 1 : self.stack + 1]
        return Replay(frames, records, stacks, frame_count, step_count, oldest)

    def successor(self, steps: Int[Array, " *batch"], ahead: Any = 1) -> Int[Array, " *batch"]:
        """A later step of the same env, since all envs step together."""
        return steps + ahead * self.num_envs

    def records_at(self, replay: Replay, steps: Int[Array, " batch"]) -> Records:
        return replay.records[steps % self.size]

    def flags_at(self, replay: Replay, steps: Int[Array, " *batch"]) -> Int[Array, " *batch"]:
        return replay.records[steps % self.size, self.stack + 1 + FLAGS_WORD]

    def events_of(self, records: Records) -> Events:
        return split_events(records[:, self.stack + 1 :])

    def stack_before(self, replay: Replay, records: Records) -> Shaped[Array, "batch stack words"]:
        return replay.frames[records[:, : self.stack] % self.frame_slots]

    def stack_after(self, replay: Replay, records: Records) -> Shaped[Array, "batch stack words"]:
        return replay.frames[records[:, 1 : self.stack + 1] % self.frame_slots]
