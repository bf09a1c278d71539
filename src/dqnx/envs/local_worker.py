"""A worker that is a process on this machine."""

import contextlib
import os
import signal
from multiprocessing.connection import Connection
from typing import Any

from dqnx.envs.serving import Call, Server, WorkerDied
from dqnx.processes import follow, kill_family

EXIT_SECONDS = 5


class LocalWorker:
    def __init__(self) -> None:
        from loky.backend import get_context

        # A fork can deadlock JAX, and a plain spawn would run the user's script again.
        context = get_context("loky")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, os.getpid()))
        with theirs:
            self._process.start()

    def send(self, calls: list[Call]) -> None:
        with contextlib.suppress(OSError):  # it has gone, and `receive` says why
            self._pipe.send(calls)

    def receive(self) -> list[Any]:
        try:
            # A child of the env may keep the pipe open after the worker has died.
            while not self._pipe.poll(1):
                if not self._process.is_alive():
                    raise EOFError
            return self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(EXIT_SECONDS)
            code = self._process.exitcode
            raise WorkerDied(f"An env's worker died with exit code {code}.") from None

    def dismiss(self) -> None:
        self._pipe.close()

    def end(self, seconds: float) -> None:
        self._process.join(seconds)
        if self._process.is_alive():
            kill_family(self._process.pid)
            self._process.join()


def _serve(pipe: Connection, parent_id: int) -> None:
    follow(parent_id)
    # The run decides when to stop, and closes the pipe.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(AttributeError, OSError):  # only Linux has it
        # Else a woken worker takes the core before the other workers have their actions.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with contextlib.closing(Server()) as server, contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(server.answer(pipe.recv()))
