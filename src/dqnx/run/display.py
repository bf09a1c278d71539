"""Live progress on standard error: a line for each evaluation, and a bar in a terminal."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from dqnx.run.forecast import Forecast
from dqnx.settings import Settings
from dqnx.storage.metrics import EVAL_INFO, Row

QUIET_SECONDS, BEAT_SECONDS = 4.0, 0.5
# A long run may be quiet for this share of its time so far, up to this long.
QUIET_SHARE, QUIETEST_SECONDS = 0.05, 60.0
SHOWN_INFOS = 2


class Display:
    def __init__(self, settings: Settings, enabled: bool):
        self.settings, self.enabled = settings, enabled
        self._bar: Any = None
        self._exploring = "-"
        self._said_at = time.monotonic()
        self._forecast, self._lock = Forecast(settings), threading.Lock()

    @contextlib.contextmanager
    def live(self, now: Callable[[], Row] | None = None) -> Iterator[None]:
        """`now` gives the counts, ε and seconds at any time, since rows may be minutes apart."""
        with contextlib.ExitStack() as stack:
            if self.enabled and sys.stderr.isatty():
                stack.enter_context(self._with_bar())
            if self.enabled and now:
                stack.enter_context(_every(BEAT_SECONDS, lambda: self.beat(now())))
            yield

    def say(self, text: str) -> None:
        self._said_at = time.monotonic()
        if self.enabled:
            print(text, file=sys.stderr, flush=True)

    def show(self, row: Row, new_best: bool) -> None:
        if "exploring_return" in row:
            self._exploring = f"{row['exploring_return']:.4g}"
        self.beat(row, _greedy(row, new_best) if "eval_return" in row else "")

    def beat(self, row: Row, news: str = "") -> None:
        """Says where the run is, if there is `news` or it has been quiet for long."""
        with self._lock:
            status = f"step {row['step']:>9,}  ε {row['epsilon']:.2f}"
            status += f"  exploring {self._exploring:>7}"
            left = self._forecast.words(row)
            left = left and f"  ({left})"
            quiet = QUIET_SECONDS + min(QUIET_SHARE * row["seconds"], QUIETEST_SECONDS)
            if news or (not self._bar and time.monotonic() - self._said_at > quiet):
                self.say(f"{row['seconds']:6.1f} s  {status}{news}{left}")
            if self._bar:
                done = row["step" if self.settings.steps else "episodes"]
                self._bar.update(
                    self._bar.task_ids[0], completed=done, description=status + left, refresh=True
                )

    @contextlib.contextmanager
    def _with_bar(self) -> Iterator[None]:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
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


def waiting(what: str, enabled: bool) -> contextlib.AbstractContextManager[None]:
    """Says what is going on, for as long as it takes more than a moment."""
    began = time.monotonic()

    def say() -> None:
        print(f"{time.monotonic() - began:6.1f} s  {what}", file=sys.stderr, flush=True)

    return _every(QUIET_SECONDS, say) if enabled else contextlib.nullcontext()


@contextlib.contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """On another thread, since this one may be deep in an env."""
    done = threading.Event()

    def repeat() -> None:
        with contextlib.suppress(OSError):  # nobody reads any more, as the run itself will find
            while not done.wait(seconds):
                action()

    thread = threading.Thread(target=repeat, name="dqnx-display", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _greedy(row: Row, new_best: bool) -> str:
    infos = [(name.removeprefix(EVAL_INFO), row[name]) for name in row if EVAL_INFO in name]
    numbers = "".join(f"  {name} {value:.3g}" for name, value in infos[:SHOWN_INFOS])
    return f"  greedy {row['eval_return']:>7.4g}" + ("  best" if new_best else "") + numbers
