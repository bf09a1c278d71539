"""Keeps a run's log and best agent, in memory and in its folder if it has one."""

import logging
import math
from typing import Any

from dqnx.agent import Agent, load
from dqnx.errors import import_extra
from dqnx.storage import metrics
from dqnx.storage.folder import RunFolder
from dqnx.storage.metrics import Row

_log = logging.getLogger("dqnx")


def board_writer() -> Any:
    return import_extra("tensorboardX", "tensorboard", "The tensorboard setting").SummaryWriter


class Recorder:
    """The log is only a record: whatever happens to it, the run goes on."""

    def __init__(self, folder: RunFolder | None):
        self.folder = folder
        self.rows: list[Row] = []
        self.leader: Agent | None = None  # the agent with the top score
        self._board: Any = None
        self._names = metrics.names_in([])
        self._log_is_behind = False

    def open(self, logged: int, count: int, network: Any, tensorboard: bool) -> None:
        """Goes back to the `count` rows up to step `logged`. A leader found after them stays."""
        if self.folder is None:
            return
        columns, whole = self.folder.read_log()
        self.rows = [row for row in metrics.to_rows(columns) if row["step"] <= logged]
        if not whole:
            copy = self.folder.keep_copy_of_log()
            _log.warning("Not all of %s could be read. %s is a copy.", self.folder.log, copy)
        if len(self.rows) < count:
            _log.warning("%s has lost %d of its rows.", self.folder.log, count - len(self.rows))
        self._names = metrics.names_in([columns])
        self.folder.write_rows(self.rows, self._names)
        file = self.folder.leader if self.folder.leader.exists() else self.folder.best
        if file.exists():
            stored = load(file, network=network)
            self.leader = stored if stored.score is not None else None
        if tensorboard:
            step = int(self.rows[-1]["step"]) + 1 if self.rows else 0
            self._board = board_writer()(str(self.folder.path / "tensorboard"), purge_step=step)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self._write_log(row)
        for name, value in row.items():
            if self._board and name != "step" and math.isfinite(value):
                self._board.add_scalar(name, value, int(row["step"]))

    def keep_leader(self, agent: Agent) -> None:
        self.leader = agent
        if self.folder:
            agent.save(self.folder.best)
            self.folder.leader.unlink(missing_ok=True)

    def keep_winner(self, agent: Agent) -> None:
        """Of a playoff. The leader is set aside, so that a resumed run has the same one."""
        if self.folder and self.leader:
            if agent is not self.leader:
                self.leader.save(self.folder.leader)
                agent.save(self.folder.best)
            elif self.folder.leader.exists():
                self.keep_leader(agent)

    def save(self, last: Agent, state: Any, facts: dict[str, Any]) -> None:
        if self.folder:
            self._write_log(None)
            self.folder.checkpoint.save(state, facts | {"rows": len(self.rows)})
            last.save(self.folder.last)
            if self.leader is None:
                last.save(self.folder.best)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _write_log(self, new: Row | None) -> None:
        """Appends a row, or with none syncs. After a failure, the next call writes all anew."""
        if self.folder is None:
            return
        names, old_names = metrics.names_in([self._names, new or ()]), self._names
        self._names = names
        try:
            if self._log_is_behind or names != old_names or not self.folder.log.exists():
                self.folder.write_rows(self.rows, names)
            elif new:
                self.folder.append_row(new, names)
            else:
                self.folder.sync_rows()
            self._log_is_behind = False
        except OSError as error:
            if not self._log_is_behind:
                _log.warning("Cannot write %s: %s. Training goes on.", self.folder.log, error)
            self._log_is_behind = True
