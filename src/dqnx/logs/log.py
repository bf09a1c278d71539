"""What has been read, before any agent's layout is laid over it."""

import dataclasses
from typing import Any

import numpy as np

from dqnx.errors import InputError
from dqnx.logs.episodes import Episodes
from dqnx.spaces.rows import LogForm


@dataclasses.dataclass(frozen=True)
class Log:
    # What they have seen is the observations and the masks, or None. An action is a row of values.
    episodes: Episodes
    returns: np.ndarray  # of each episode
    size: int  # in rows
    name: str = "the arrays"
    form: LogForm = dataclasses.field(default_factory=LogForm)
    columns: tuple[str, ...] = ()  # in order, if the observation is a table's
    rows: np.ndarray | None = None  # each step's place in that table
    observation_space: Any = None
    action_space: Any = None
    shuffled: bool = False  # Its steps are in no order, so its first states are unknown.

    def refusal(self, step: int, problem: str) -> InputError:
        if self.rows is None:
            return InputError(f"In {self.name}: Step {step:,} {problem}")
        row = self.rows[step] + 1
        return InputError(f"In {self.name}: Row {row:,} under the header {problem}")


def side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    """[rows, entries]"""
    return np.concatenate([column.reshape(len(column), -1) for column in columns], 1)
