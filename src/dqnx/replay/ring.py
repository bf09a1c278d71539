"""Stores steps, each frame once, and builds stacks and n-step returns when they are read.

Two rings fill in order of arrival. One holds frames. The other holds a record for each step,
which numbers the frames it saw. Step p + num_envs follows step p in the same env.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from dqnx.replay.flags import FIRST, TERMINAL

# Up to this size, the frame ring has room for even one-step episodes, of two frames each.
ROOMY_BYTES = 1 << 29


class Transitions(NamedTuple):
    frame: Shaped[Array, "time env words"]
    action: Int[Array, "time env"]
    reward: Float[Array, "time env"]
    flags: Int[Array, "time env"]
    next_frame: Shaped[Array, "time env words"]


class Batch(NamedTuple):
    stack: Shaped[Array, "batch stack words"]
    action: Int[Array, " batch"]
    reward: Float[Array, " batch"]  # the discounted sum over the window
    discount: Float[Array, " batch"]  # of the value that follows it; 0 after a terminal step
    next_stack: Shaped[Array, "batch stack words"]


class Replay(NamedTuple):
    frames: Shaped[Array, "slot words"]
    records: Int[Array, "slot columns"]  # stack + 1 frame numbers, action, reward bits, flags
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

    @property
    def sweep(self) -> int:
        """The most steps that one call of `store` can push out."""
        return (2 * self.chunk + self.stack + 2) * self.num_envs

    @property
    def frame_slots(self) -> int:
        roomy = 2 * (self.size + self.sweep)
        if roomy * self.words * self.word.itemsize <= ROOMY_BYTES:
            return roomy
        return min(roomy, self.size + self.size // 50 + 2 * self.sweep)

    @property
    def tight(self) -> bool:
        """Whether short episodes can push frames out before their records go."""
        return self.frame_slots < 2 * (self.size + self.sweep)

    @property
    def drops_early(self) -> bool:
        """Whether a step can go before another takes its slot."""
        return self.tight or self.forget_first > 0

    def empty(self) -> Replay:
        zero = jnp.zeros((), jnp.int32)
        # All its memory is taken now, so a run that has begun cannot outgrow it.
        frames = jnp.zeros((self.frame_slots, self.words), self.word)
        records = jnp.zeros((self.size, self.stack + 4), jnp.int32)
        stacks = jnp.zeros((self.num_envs, self.stack), jnp.int32)
        return Replay(frames, records, stacks, zero, zero, zero)

    def store(self, replay: Replay, steps: Transitions) -> Replay:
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
        new = jnp.stack([*numbers, steps.action, steps.reward.view(jnp.int32), steps.flags], -1)
        slots = (replay.step_count + jnp.arange(first.size)) % self.size
        records = replay.records.at[slots].set(new.reshape(first.size, -1))

        frame_count, step_count = written[-1, -1], replay.step_count + first.size
        oldest = jnp.maximum(replay.oldest, step_count - self.size)
        if self.forget_first:
            kept = jnp.maximum(step_count // 3, max(self.size // 5, first.size))
            oldest = jnp.maximum(oldest, jnp.minimum(step_count - kept, self.forget_first))
        if self.tight:
            suspects = oldest + jnp.arange(self.sweep)
            lost = records[suspects % self.size, 0] < frame_count - self.frame_slots
            oldest = jnp.where(lost & (suspects < step_count), suspects + 1, oldest).max()
        stacks = new[-1, :, 1 : self.stack + 1]
        return Replay(frames, records, stacks, frame_count, step_count, oldest)

    def read(
        self,
        replay: Replay,
        starts: Int[Array, " batch"],
        gamma: float,
        n_steps: int,
        stop_flags: int = FIRST,
        limit: Array | None = None,
    ) -> Batch:
        """Windows of up to `n_steps`. One ends early at a terminal step, at the newest step,
        before a step with one of `stop_flags`, or at `limit`, which may be traced."""
        record = last = replay.records[starts % self.size]
        reward, discount = record[:, -2].view(jnp.float32), jnp.full(len(starts), gamma)
        going = jnp.ones(len(starts), bool)
        for ahead in range(1, n_steps):
            position = starts + ahead * self.num_envs
            following = replay.records[position % self.size]
            going &= (position < replay.step_count) & (last[:, -1] & TERMINAL == 0)
            going &= following[:, -1] & stop_flags == 0
            going &= limit is None or ahead < limit
            reward += jnp.where(going, discount * following[:, -2].view(jnp.float32), 0)
            discount = jnp.where(going, discount * gamma, discount)
            last = jnp.where(going[:, None], following, last)
        return Batch(
            stack=replay.frames[record[:, : self.stack] % self.frame_slots],
            action=record[:, -3],
            reward=reward,
            discount=jnp.where(last[:, -1] & TERMINAL, 0, discount),
            next_stack=replay.frames[last[:, 1 : self.stack + 1] % self.frame_slots],
        )
