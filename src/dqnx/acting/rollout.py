"""The one rollout, which training, evaluation, video and `agent.start()` all step.

It has two forms: bytes for envs that Python steps, and arrays inside a compiled loop. A test holds
both, and what replay reads back, to the same stacks.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from dqnx.model.model import Model, Stacks
from dqnx.replay.flags import ENDED, FIRST

# From every lane's stack, joined, to each one's action index and a note on how it was chosen.
Choose = Callable[[bytes], tuple[list[int], Any]]


def greedy(values: Callable[[bytes], np.ndarray]) -> Choose:
    """Its notes are the values."""

    def choose(stacks: bytes) -> tuple[list[int], np.ndarray]:
        q = values(stacks)
        return q.argmax(-1).tolist(), q

    return choose


class Rollout:
    """What each lane has seen of its episode. A lane is one env of several that step together."""

    def __init__(self, model: Model, lanes: int, choose: Choose):
        self.choose = choose
        self._frame_bytes, self._depth = model.layout.nbytes, model.frame_stack
        self.stacks = [b""] * lanes  # nothing between episodes
        self._first = [0] * lanes

    def begin(self, lane: int, frame: bytes) -> None:
        """An episode's first frame stands in for those before it."""
        self.stacks[lane], self._first[lane] = frame * self._depth, FIRST

    def act(self) -> tuple[list[Any], Any]:
        """Each lane's action, or None between episodes, and the notes. Nothing here changes."""
        if all(self.stacks):
            return self.choose(b"".join(self.stacks))
        blank = bytes(self._frame_bytes * self._depth)
        actions, notes = self.choose(b"".join([stack or blank for stack in self.stacks]))
        pairs = zip(actions, self.stacks, strict=True)
        return [action if stack else None for action, stack in pairs], notes

    def step(self, lane: int, next_frame: bytes, flags: int) -> tuple[bytes, int]:
        """Moves a lane on. Gives the frame that it acted on, and the step's complete flags."""
        stack, flags = self.stacks[lane], flags | self._first[lane]
        self.stacks[lane] = b"" if flags & ENDED else stack[self._frame_bytes :] + next_frame
        self._first[lane] = 0
        return stack[-self._frame_bytes :], flags

    def end(self, lane: int) -> None:
        self.stacks[lane] = b""

    def newest(self, lane: int) -> bytes:
        return self.stacks[lane][-self._frame_bytes :]

    def replace_newest(self, lane: int, frame: bytes) -> None:
        self.stacks[lane] = self.stacks[lane][: -self._frame_bytes] + frame

    def copy(self) -> "Rollout":
        twin = object.__new__(Rollout)
        twin.__dict__ = vars(self) | {"stacks": self.stacks[:], "_first": self._first[:]}
        return twin


def begun_stacks(frames: Shaped[Array, "env words"], depth: int) -> Stacks:
    return jnp.repeat(frames[:, None], depth, 1)


def stepped_stacks(stacks: Stacks, frames: Shaped[Array, "env words"]) -> Stacks:
    return jnp.concatenate([stacks[:, 1:], frames[:, None]], 1)
