"""The one rollout, which training, evaluation, video and `agent.start()` all step.

It has two forms: bytes for envs that Python steps, and arrays inside a compiled loop. A test holds
both, and what replay reads back, to the same stacks.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from dqnx.model.model import Model, Stacks
from dqnx.replay.flags import ENDED, FIRST

# From every lane's stack, joined, to each one's action index, a note on how it was chosen, and,
# with memory, its carry.
Choose = Callable[[bytes], tuple[list[Any], Any, Any]]


def greedy(model: Model, values: Callable[[bytes], np.ndarray]) -> Choose:
    """`values` is as `Model.q_and_carry`. The notes are the Q-values."""
    best, count = model.layout.actions.best, model.layout.actions.count

    def choose(stacks: bytes) -> tuple[list[Any], np.ndarray, np.ndarray | None]:
        q, carry = values(stacks), None
        if q.shape[1] > count:
            q, carry = q[:, :count], q[:, count:]
        return best(q).tolist(), q, carry

    return choose


class Rollout:
    """What each lane has seen of its episode. A lane is one env of several that step together."""

    def __init__(self, model: Model, lanes: int, choose: Choose):
        self.choose, self._tail = choose, model.tail
        self._seen_bytes, self._frame_bytes = model.layout.nbytes, model.frame_bytes
        self._depth, self._blank_tail = (
            model.frame_stack,
            bytes(model.frame_bytes - self._seen_bytes),
        )
        self.stacks = [b""] * lanes  # nothing between episodes
        self._first = [0] * lanes
        self._next_tails = [self._blank_tail] * lanes

    def begin(self, lane: int, frame: bytes) -> None:
        """An episode's first frame stands in for those before it."""
        self.stacks[lane], self._first[lane] = (frame + self._blank_tail) * self._depth, FIRST

    def act(self) -> tuple[list[Any], Any]:
        """Each lane's action, or None between episodes, and the notes. No lane moves on."""
        complete = all(self.stacks)
        actions, notes, carry = self.choose(b"".join(self.stacks) if complete else self.joined())
        if carry is not None:
            self.remember(range(len(actions)), actions, carry)
        if complete:
            return actions, notes
        pairs = zip(actions, self.stacks, strict=True)
        return [action if stack else None for action, stack in pairs], notes

    def joined(self) -> bytes:
        blank = bytes(self._frame_bytes * self._depth)
        return b"".join([stack or blank for stack in self.stacks])

    def remember(self, lanes: Iterable[int], actions: list[Any], carry: np.ndarray) -> None:
        """What those lanes take into their next step."""
        assert self._tail
        for lane, tail in zip(lanes, self._tail.pack(np.array(actions), carry), strict=True):
            self._next_tails[lane] = tail.tobytes()

    def step(self, lane: int, next_frame: bytes, flags: int) -> tuple[bytes, bytes, int]:
        """Moves a lane on. Gives the step's two frames as they are stored, and its whole flags."""
        stack, flags = self.stacks[lane], flags | self._first[lane]
        next_frame += self._next_tails[lane]
        self.stacks[lane] = b"" if flags & ENDED else stack[self._frame_bytes :] + next_frame
        self._first[lane] = 0
        return stack[-self._frame_bytes :], next_frame, flags

    def end(self, lane: int) -> None:
        self.stacks[lane] = b""

    def newest(self, lane: int) -> bytes:
        """Without its tail."""
        return self.stacks[lane][-self._frame_bytes :][: self._seen_bytes]

    def replace_newest(self, lane: int, frame: bytes) -> None:
        self.stacks[lane] = self.stacks[lane][: -self._frame_bytes] + frame + self.tails(lane)[0]

    def tails(self, lane: int) -> tuple[bytes, bytes]:
        """The newest frame's, and the next one's. Older weights made them, so playing an episode
        again cannot."""
        return self.stacks[lane][-self._frame_bytes :][self._seen_bytes :], self._next_tails[lane]

    def restore_tails(self, lane: int, newest: bytes, following: bytes) -> None:
        if self.stacks[lane] and newest:
            self.stacks[lane] = self.stacks[lane][: -len(newest)] + newest
        self._next_tails[lane] = following


def begun_stacks(model: Model, frames: Shaped[Array, "env words"]) -> Stacks:
    frames = jnp.pad(frames, ((0, 0), (0, model.words - frames.shape[1])))
    return jnp.repeat(frames[:, None], model.frame_stack, 1)


def stepped_stacks(stacks: Stacks, frames: Shaped[Array, "env words"]) -> Stacks:
    return jnp.concatenate([stacks[:, 1:], frames[:, None]], 1)
