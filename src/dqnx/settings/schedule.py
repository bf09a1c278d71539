"""The one kind of schedule. It has only operators, so plain numbers and traced arrays both work."""

import dataclasses
from typing import Any


def linear_schedule(start: float, end: float, duration: int, step: Any) -> Any:
    """From `start` at step 0 to `end` at `duration`, and `end` from then on."""
    share_left = (step < duration) * (1 - step / (duration + (duration == 0)))
    return end + (start - end) * share_left


@dataclasses.dataclass(frozen=True)
class Ramp:
    """`start` until `after`, then a straight line that takes `over` to reach `end`."""

    start: float
    end: float
    over: int = 0
    after: int = 0
    in_episodes: bool = False

    @classmethod
    def late_rise(cls, full: float, start: int) -> "Ramp":
        """0 until `start`, and `full` from twice that."""
        return cls(0.0, full, over=start, after=start)

    def at(self, steps: Any, episodes: Any = 0) -> Any:
        count = episodes if self.in_episodes else steps
        # The clock may be unsigned, and so must not be taken below 0.
        count = (count > self.after) * (count - self.after)
        return linear_schedule(self.start, self.end, self.over, count)

    def whole_at(self, steps: Any) -> Any:
        """For a count that falls from step 0: the same rounded up, with no rounding error."""
        if self.start == self.end:
            return self.start
        drop = self.start - self.end
        left = drop - steps // (self.over // drop)
        return self.end + left * (left > 0)
