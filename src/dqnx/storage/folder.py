"""A run folder: which files it holds, and who may write them."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dqnx.errors import InputError
from dqnx.settings import Settings, restore_settings, storable, to_toml
from dqnx.storage import metrics
from dqnx.storage.checkpoint import Checkpoint
from dqnx.storage.files import FORMAT, check_format, damaged, write_atomic


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a run was started with."""

    settings: Settings
    env: str | None  # None for a Learner
    eval_env: str | None
    layout: dict[str, Any]
    # The arguments of `train` that were the user's code or objects, with a name for each.
    needs: dict[str, str]


class RunFolder:
    def __init__(self, path: str | Path):
        self.path = Path(path).expanduser()
        self.best, self.last, self.init = (
            self.path / f"{name}.safetensors" for name in ("best", "last", "init")
        )
        self.config, self.log = self.path / "config.toml", self.path / "metrics.csv"
        self._manifest = self.path / "run.json"
        self.checkpoint = Checkpoint(self.path / "state")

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

    def check_unused(self) -> None:
        if self.holds_run():
            raise InputError(
                f"{self.path} already holds a run. Choose another folder, or resume that run."
            )
        for taken in (self.config, self.log, self.best, self.last, self.checkpoint.folder):
            if taken.exists():
                raise InputError(f"A run would overwrite {taken}. Choose another folder.")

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
        record = {"format": FORMAT, **vars(manifest), "settings": storable(manifest.settings)}
        write_atomic(self._manifest, json.dumps(record, indent=1).encode())
        write_atomic(self.config, to_toml(manifest.settings).encode())

    def read_manifest(self) -> Manifest:
        if not self.holds_run():
            problem = "holds no run" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}.")
        try:
            record = json.loads(self._manifest.read_bytes())
            check_format(self._manifest, record.pop("format", None))
            return Manifest(**record | {"settings": restore_settings(record["settings"])})
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise damaged(self._manifest, str(error)) from error

    def discard_run(self) -> None:
        """Takes back a run that was refused before its first step."""
        shutil.rmtree(self.checkpoint.folder, ignore_errors=True)
        for file in (self.config, self.log, self.init, self._manifest):
            file.unlink(missing_ok=True)

    def read_rows(self) -> list[metrics.Row]:
        text = self.log.read_text("utf-8-sig", "replace") if self.log.exists() else ""
        return metrics.from_text(text, self.log)

    def write_rows(self, rows: list[metrics.Row]) -> None:
        write_atomic(self.log, (metrics.HEADER + "".join(map(metrics.to_line, rows))).encode())

    def append_row(self, row: metrics.Row) -> None:
        with self.log.open("a", newline="") as file:
            file.write(metrics.to_line(row))

    def sync_rows(self) -> None:
        with self.log.open("a") as file:
            os.fsync(file.fileno())
