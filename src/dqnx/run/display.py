"""Live progress on standard error: a line for each evaluation, and a bar in a terminal."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from dqnx.settings import Settings
from dqnx.storage.metrics import EVAL_INFO, Row

QUIET_SECONDS = 5.0
SHOWN_INFOS = 2


class Display:
    def __init__(self, settings: Settings, enabled: bool):
        self.settings, self.enabled = settings, enabled
        self._bar: Any = None
        self._exploring = "-"
        self._said_at = time.monotonic()

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        if not (self.enabled and sys.stderr.isatty()):
            yield
            return
        from rich import console, progress

        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        with self._bar:
            s = self.settings
            known_end = not (s.auto_stop or s.minutes)
            self._bar.add_task("starting", total=(s.steps or s.episodes) if known_end else None)
            yield
        self._bar = None

    def say(self, text: str) -> None:
        self._said_at = time.monotonic()
        if self.enabled:
            print(text, file=sys.stderr, flush=True)

    def show(self, row: Row, new_best: bool) -> None:
        if "exploring_return" in row:
            self._exploring = f"{row['exploring_return']:.4g}"
        status = f"step {row['step']:>9,}  ε {row['epsilon']:.2f}  exploring {self._exploring:>7}"
        if "eval_return" in row:
            greedy = f"greedy {row['eval_return']:>7.4g}" + ("  best" if new_best else "")
            infos = [(name.removeprefix(EVAL_INFO), row[name]) for name in row if EVAL_INFO in name]
            numbers = "".join(f"  {name} {value:.3g}" for name, value in infos[:SHOWN_INFOS])
            self.say(f"{row['seconds']:6.1f} s  {status}  {greedy}{numbers}")
        elif not self._bar and time.monotonic() - self._said_at > QUIET_SECONDS:
            self.say(f"{row['seconds']:6.1f} s  {status}")
        if self._bar:
            done = row["step" if self.settings.steps else "episodes"]
            self._bar.update(
                self._bar.task_ids[0], completed=done, description=status, refresh=True
            )
