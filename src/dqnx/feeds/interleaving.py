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
        self._start_afresh()

    def note(self, seen: bytes, left_at: bytes | None) -> None:
        """`left_at` is where an open episode was, if this step does not go on from there."""
        if left_at is not None and self._breaks == BREAKS:
            self._judge()
            self._start_afresh()
        self._steps += 1
        if (checksum := zlib.crc32(seen)) in self._left_at:
            self._left_at.remove(checksum)
            self._returns += 1
        if left_at is not None:
            self._left_at.add(zlib.crc32(left_at))
            self._breaks += 1

    def _judge(self) -> None:
        length = self._steps / BREAKS
        if length < 1.5 or (length <= 8 * self._stack and self._returns >= BREAKS / 2):
            need = f"frame_stack={self._stack}" if self._stack > 1 else "memory"
            raise InputError(
                f"With {need}, each step must go on from the one before, and "
                "these come from several envs in turn, or are shuffled. Give one episode after "
                "another, or give the Learner num_envs and a batch with a row for each env."
            )

    def _start_afresh(self) -> None:
        self._left_at: set[int] = set()
        self._steps = self._breaks = self._returns = 0
