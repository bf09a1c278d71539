"""Keeps a run's log and best agent, in memory and in its folder if it has one."""

import math
from typing import Any

from dqnx.agent import Agent, load
from dqnx.errors import import_extra
from dqnx.storage.files import damaged
from dqnx.storage.folder import RunFolder
from dqnx.storage.metrics import Row


def board_writer() -> Any:
    return import_extra("tensorboardX", "tensorboard", "The tensorboard setting").SummaryWriter


class Recorder:
    def __init__(self, folder: RunFolder | None):
        self.folder = folder
        self.rows: list[Row] = []
        self.best: Agent | None = None
        self._board: Any = None

    def open(self, rows: int, network: Any, tensorboard: bool) -> None:
        """Goes back to the first `rows` of the log. A best agent found after them stays."""
        if self.folder is None:
            return
        self.rows = self.folder.read_rows()[:rows]
        if len(self.rows) < rows:
            raise damaged(self.folder.log, f"it has {len(self.rows)} of its {rows} rows")
        self.folder.write_rows(self.rows)
        if self.folder.best.exists():
            stored = load(self.folder.best, network=network)
            self.best = stored if stored.score is not None else None
        if tensorboard:
            step = int(self.rows[-1]["step"]) + 1 if self.rows else 0
            self._board = board_writer()(str(self.folder.path / "tensorboard"), purge_step=step)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if self.folder:
            self.folder.append_row(row)
        for name, value in row.items() if self._board else ():
            if name != "step" and math.isfinite(value):
                self._board.add_scalar(name, value, int(row["step"]))

    def keep_best(self, agent: Agent) -> None:
        self.best = agent
        if self.folder:
            agent.save(self.folder.best)

    def save(self, last: Agent, state: Any, facts: dict[str, Any]) -> None:
        if self.folder:
            self.folder.sync_rows()
            self.folder.checkpoint.save(state, facts | {"rows": len(self.rows)})
            last.save(self.folder.last)
            if self.best is None:
                last.save(self.folder.best)

    def close(self) -> None:
        if self._board:
            self._board.close()
