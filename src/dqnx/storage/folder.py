"""A run folder: which files it holds, and who may write them."""

import contextlib
import dataclasses
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dqnx.errors import InputError
from dqnx.settings import Settings, read_config, restore_settings, storable, to_toml
from dqnx.storage import metrics
from dqnx.storage.checkpoint import Checkpoint
from dqnx.storage.files import damaged, read_json, write_atomic, write_json


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a run was started with."""

    settings: Settings
    env: str | None  # None for a Learner, and for a run on a log alone
    eval_env: str | None
    layout: dict[str, Any]
    # The arguments of `train` that were the user's code or objects, with a name for each.
    needs: dict[str, str]
    data: str | None = None  # the name of the log that it was given


class RunFolder:
    def __init__(self, path: Any):
        """`path` may also be a `Run`."""
        where = getattr(path, "folder", path)
        if not isinstance(where, str | os.PathLike):
            problem = "was trained without out=, so it has no" if where is None else "is not a"
            raise InputError(f"{path!r} {problem} run folder.")
        self.path = Path(where).expanduser()
        self.best, self.last, self.init = (
            self.path / f"{name}.safetensors" for name in ("best", "last", "init")
        )
        self.config, self.log = self.path / "config.toml", self.path / "metrics.csv"
        self._manifest = self.path / "run.json"
        self.checkpoint = Checkpoint(self.path / "state")
        # The agent with the top score, while `best` holds one that beat it in a playoff.
        self.leader = self.checkpoint.folder / "leader.safetensors"
        self.logged = self.checkpoint.folder / "log.safetensors"

    @staticmethod
    def unused_path(env: str, parent: str | Path = "runs") -> Path:
        """A new, empty folder named after the env."""
        stem = re.sub(r"[^\w-]+", "-", env.rpartition(":")[2]).strip("-")[:80] or "run"
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                path = Path(parent) / f"{stem}-{number}"
                path.mkdir(parents=True)
                return path
        raise AssertionError

    def holds_run(self) -> bool:
        return self._manifest.is_file()

    def check_unused(self, init: Any = None) -> None:
        """`init` is what the new run starts from, and may lie here already."""
        if self.holds_run():
            raise InputError(
                f"{self.path} already holds a run. Choose another folder, or resume that run."
            )
        for taken in (self.config, self.log, self.best, self.last, self.checkpoint.folder):
            if taken.exists():
                raise InputError(f"A run would overwrite {taken}. Choose another folder.")
        given = isinstance(init, str | os.PathLike) and Path(init).expanduser().resolve()
        if self.init.exists() and given != self.init.resolve():
            raise InputError(f"A run would take {self.init} for its own. Choose another folder.")

    def check_resumable(self) -> None:
        if self.last.exists() and not self.checkpoint.exists():
            raise InputError(
                f"{self.checkpoint.folder} is gone, so this run cannot go on. To train further "
                f"from its weights, begin a new one with --init {self.last} (init= in Python)."
            )

    def config_was_edited(self, settings: Settings) -> bool:
        try:
            return self.config.exists() and storable(
                Settings(**read_config(self.config)[1])
            ) != storable(settings)
        except InputError:
            return True

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process dies, so none is ever stale."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"Another process is writing to {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            for leftover in self.path.glob(".*.partial"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def write_manifest(self, manifest: Manifest) -> None:
        write_json(self._manifest, vars(manifest) | {"settings": storable(manifest.settings)})
        write_atomic(self.config, to_toml(manifest.settings).encode())

    def read_manifest(self) -> Manifest:
        if not self.holds_run():
            problem = "holds no run" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}.")
        record = read_json(self._manifest, "run")
        try:
            record["settings"] = restore_settings(record["settings"])
            return Manifest(**record)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise damaged(self._manifest, str(error)) from error

    def discard_run(self, keep_init: bool) -> None:
        """Takes back a run that was refused before its first checkpoint."""
        shutil.rmtree(self.checkpoint.folder, ignore_errors=True)
        for file in (self.config, self.log, self.best, self._manifest):
            file.unlink(missing_ok=True)
        if not keep_init:
            self.init.unlink(missing_ok=True)

    def read_log(self) -> tuple[metrics.Columns, bool]:
        """The rows that can be read, and whether the file holds nothing else."""
        if not self.log.exists():
            return metrics.read_columns([])
        with self.log.open(encoding="utf-8-sig", errors="replace") as lines:
            return metrics.read_columns(lines)

    def keep_copy_of_log(self) -> Path:
        copies = (self.log.with_name(f"metrics.{number}.csv") for number in itertools.count(1))
        return shutil.copyfile(self.log, next(copy for copy in copies if not copy.exists()))

    def write_rows(self, rows: list[metrics.Row], names: list[str]) -> None:
        lines = [",".join(names) + "\n", *(metrics.to_line(row, names) for row in rows)]
        write_atomic(self.log, "".join(lines).encode())

    def append_row(self, row: metrics.Row, names: list[str]) -> None:
        with self.log.open("a", newline="") as file:
            file.write(metrics.to_line(row, names))

    def sync_rows(self) -> None:
        with self.log.open("a") as file:
            os.fsync(file.fileno())
