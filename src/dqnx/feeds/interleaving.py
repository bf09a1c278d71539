"""Notices when the steps that a `Learner` gets do not come from one env in order."""

import zlib

from dqnx.errors import InputError

BREAKS = 16  # that are judged at a time


class OrderWatch:
    """A stack is built from the steps before, so in another order every stack would be wrong.

    An episode that is simply dropped is no fault. Leaving many after a step or two is one, and so
    is coming back to those that were left.
    """

    def __init__(self, frame_stack: int):
        self._stack = frame_stack
        self._left_at: set[int] = set()
        self._steps = self._breaks = self._returns = 0

    def note(self, seen: bytes, left: bytes | None) -> None:
        """`left` is where an open episode was, if this step does not go on from there."""
        returns = zlib.crc32(seen) in self._left_at
        if left is not None and self._stack > 1 and self._breaks + 1 >= BREAKS:
            length = self._steps / self._breaks
            if length < 1.5 or (length <= 8 * self._stack and self._returns >= BREAKS / 2):
                raise InputError(
                    f"With frame_stack={self._stack}, each step must go on from the one before, "
                    "and these come from several envs in turn, or are shuffled. Give one episode "
                    "after another, or stack the observations yourself and set frame_stack=1."
                )
            self.__init__(self._stack)  # type: ignore[misc]
        self._steps += 1
        if returns:
            self._left_at.discard(zlib.crc32(seen))
            self._returns += 1
        if left is not None and self._stack > 1:
            self._left_at.add(zlib.crc32(left))
            self._breaks += 1
