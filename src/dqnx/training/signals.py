"""Turns Ctrl-C and SIGTERM into a request, so that a run stops where its state is whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class StopRequest:
    requested = False

    @contextlib.contextmanager
    def listening(self, *numbers: int) -> Iterator[None]:
        """A second signal stops at once; the last checkpoint is then still good."""
        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._handle) for number in numbers if main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, *signal_and_frame: Any) -> None:
        if self.requested:
            raise KeyboardInterrupt
        self.requested = True


@contextlib.contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect after the block, not inside it."""
    stop = StopRequest()
    with stop.listening(signal.SIGINT):
        yield
    if stop.requested:
        signal.raise_signal(signal.SIGINT)
