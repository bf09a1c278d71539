"""Turns Ctrl-C and SIGTERM into a request, so that a run stops where its state is whole."""

import contextlib
import math
import os
import signal
import socket
import threading
import time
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
        try:
            with self._watching(numbers) if self._may_break and main else contextlib.nullcontext():
                yield
        finally:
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

    @contextlib.contextmanager
    def _watching(self, numbers: tuple[int, ...]) -> Iterator[None]:
        """A signal that comes just as the env blocks never reaches its Python handler. Python
        writes each one to the wakeup socket all the same, so a thread listens there."""
        reader, writer = socket.socketpair()
        reader.settimeout(POLL_SECONDS)
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        watcher = threading.Thread(target=self._insist, args=(reader, numbers, before), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            writer.close()
            watcher.join()
            reader.close()

    def _insist(self, reader: socket.socket, numbers: tuple[int, ...], other_listener: int) -> None:
        deadline = math.inf
        while True:
            try:
                arrived = reader.recv(64)
            except TimeoutError:
                if time.monotonic() > deadline and self._may_break and self._may_break():
                    signal.pthread_kill(threading.main_thread().ident or 0, numbers[0])
                continue
            if not arrived:
                return
            if set(arrived) & set(numbers):
                deadline = min(deadline, time.monotonic() + PATIENCE_SECONDS)
            if other_listener != -1:  # such as a notebook's event loop
                with contextlib.suppress(OSError):
                    os.write(other_listener, arrived)


@contextlib.contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect after the block, not inside it."""
    stop = StopRequest()
    with stop.listening(signal.SIGINT):
        yield
    if stop.requested:
        signal.raise_signal(signal.SIGINT)
