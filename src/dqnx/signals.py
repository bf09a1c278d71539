"""Turns Ctrl-C and SIGTERM into a request, so that a run stops where its state is whole."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

# A scheduler sends one SIGTERM, and SIGKILL some ten seconds later.
PATIENCE_SECONDS, POLL_SECONDS = 4.0, 0.5


class StopRequest:
    """`may_break` says whether the main thread is waiting on an env, which may have hung."""

    def __init__(self, may_break: Callable[[], bool] | None = None):
        self.requested, self._may_break = False, may_break
        # Collecting stops for a request, and also when the time is up.
        self.pausing = False

    @contextlib.contextmanager
    def listening(self, *numbers: int) -> Iterator[None]:
        """A second signal raises `KeyboardInterrupt` at once."""
        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._handle) for number in numbers if main}
        over = threading.Event() if self._may_break and before else None
        # Not started by the handler, which a second signal can break into.
        if over:
            threading.Thread(target=self._insist, args=(numbers[0], over), daemon=True).start()
        try:
            yield
        finally:
            if over:
                over.set()
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def pausing_after(self, seconds: float) -> Iterator[None]:
        def pause() -> None:
            self.pausing = True

        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), pause)
        self.pausing |= seconds <= 0
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _handle(self, number: int, frame: Any) -> None:
        if self.requested:
            raise KeyboardInterrupt
        self.requested = self.pausing = True

    def _insist(self, number: int, over: threading.Event) -> None:
        waited = 0.0
        while not over.wait(POLL_SECONDS):
            waited += POLL_SECONDS if self.requested else 0
            if waited >= PATIENCE_SECONDS and self._may_break and self._may_break():
                # Only a signal to the main thread itself wakes it.
                signal.pthread_kill(threading.main_thread().ident or 0, number)


@contextlib.contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect after the block, not inside it."""
    stop = StopRequest()
    with stop.listening(signal.SIGINT):
        yield
    if stop.requested:
        signal.raise_signal(signal.SIGINT)
