"""What `train` gives back, and what it shows a callback on the way."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from dqnx.agent import Agent
from dqnx.reports.diagnosis import Finding, diagnose
from dqnx.settings import Settings
from dqnx.storage.metrics import Columns, Row

Reason = Literal["finished", "plateau", "minutes", "target_return", "callback", "interrupted"]


@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    agent: Agent  # the best by evaluation, or the last if there was none
    last: Agent
    settings: Settings
    steps: int
    episodes: int
    updates: int
    metrics: Columns
    stopped_by: Reason
    folder: Path | None

    def plot(self) -> Any:
        """The log's curves, as a Matplotlib figure."""
        from dqnx.reports.curves import plot_run

        return plot_run(self.metrics)

    def diagnose(self) -> list[Finding]:
        """What went wrong, in plain words; nothing for a healthy run."""
        return diagnose(self.metrics, self.settings)

    def __repr__(self) -> str:
        return (
            f"Run(env={self.agent.env!r}, steps={self.steps}, updates={self.updates}, "
            f"best={self.agent.score}, stopped_by={self.stopped_by!r})"
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Progress:
    """One log row. A callback that returns True for it stops the run."""

    row: Row
    _make_agent: Callable[[int], Agent]

    @property
    def steps(self) -> int:
        return int(self.row["step"])

    step = steps

    @property
    def episodes(self) -> int:
        return int(self.row["episodes"])

    @property
    def updates(self) -> int:
        return int(self.row["updates"])

    @property
    def exploring_return(self) -> float | None:
        return self.row.get("exploring_return")

    @property
    def eval_return(self) -> float | None:
        return self.row.get("eval_return")

    @functools.cached_property
    def agent(self) -> Agent:
        """The agent at this step. Read it during the callback."""
        return self._make_agent(self.steps)

    def __repr__(self) -> str:
        return f"Progress({self.row})"
