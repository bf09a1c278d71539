"""How many updates the steps so far have earned."""

import dataclasses
from typing import Any

from dqnx.xla.dials import Dial

# The learner counts its updates in 32 bits.
MAX_UPDATES = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Pace:
    """Block b of `gradient_steps` updates is due at step (b + 1) · `train_freq`. Those before
    `learning_starts` are skipped. Plain numbers and traced arrays both work."""

    train_freq: int
    gradient_steps: int
    learning_starts: Dial[int]

    @property
    def skipped_blocks(self) -> int:
        return (self.learning_starts - (self.learning_starts > 0)) // self.train_freq

    def updates_by(self, steps: Any) -> Any:
        blocks = steps // self.train_freq - self.skipped_blocks
        return blocks * (blocks > 0) * self.gradient_steps

    def step_after(self, updates: Any) -> Any:
        """The step at which the update after that many is due: the clock of its schedules."""
        return (self.skipped_blocks + updates // self.gradient_steps + 1) * self.train_freq
