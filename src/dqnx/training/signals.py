"""Turns Ctrl-C and SIGTERM into a request, so that a run stops where its state is whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class StopRequest:
    requested = False

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """A second signal stops at once; the last checkpoint is then still good."""
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, *signal_and_frame: Any) -> None:
        if self.requested:
            raise KeyboardInterrupt
        self.requested = True
