"""Steps slow envs in other processes."""

import contextlib
import itertools
import os
import signal
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import psutil

from dqnx.envs.base import Outcome, Pool
from dqnx.errors import InputError, RunError

CLOSE_SECONDS = 5


class WorkerPool(Pool):
    """`make_share(first, count)` builds, inside a worker, the pool for its envs."""

    def __init__(self, make_share: Callable[[int, int], Pool], size: int, workers: int):
        from loky.backend import get_context

        # A fork can deadlock JAX, and a plain spawn would run the user's script again.
        context = get_context("loky")
        try:
            recipe = cloudpickle.dumps(make_share)
        except Exception as error:
            raise InputError(f"The env cannot be sent to a worker process: {error}") from error
        self.size = size
        self._shares = list(itertools.pairwise(size * w // workers for w in range(workers + 1)))
        self._pipes, self._processes = [], []
        for first, end in self._shares:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, recipe, first, end - first))
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def reset(self, index: int, seed: int) -> bytes:
        worker = next(w for w, (_, end) in enumerate(self._shares) if index < end)
        self._send(worker, "reset", index - self._shares[worker][0], seed)
        return self._receive(worker)

    def step(self, actions: Sequence[int | None]) -> list[Outcome]:
        for worker, (first, end) in enumerate(self._shares):
            self._send(worker, "step", actions[first:end])
        return [outcome for worker in range(len(self._shares)) for outcome in self._receive(worker)]

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(CLOSE_SECONDS)
            if process.is_alive():
                psutil.Process(process.pid).kill()
                process.join()

    def _send(self, worker: int, *call: Any) -> None:
        with contextlib.suppress(OSError):  # it has gone, and `_receive` says why
            self._pipes[worker].send(call)

    def _receive(self, worker: int) -> Any:
        pipe, process = self._pipes[worker], self._processes[worker]
        try:
            # A child of the env may keep the pipe open after the worker has died.
            while not pipe.poll(1):
                if not process.is_alive():
                    raise EOFError
            answer = pipe.recv()
        except (EOFError, OSError):
            process.join(CLOSE_SECONDS)
            raise RunError(f"Env worker {worker} died with exit code {process.exitcode}.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve(pipe: Connection, recipe: bytes, first: int, count: int) -> None:
    # The run decides when to stop, and closes the pipe.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(AttributeError, OSError):  # only Linux has it
        # Else a woken worker takes the core before the other workers have their actions.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    pool = None
    try:
        while True:
            method, *arguments = pipe.recv()
            try:
                pool = pool or cloudpickle.loads(recipe)(first, count)
                answer = getattr(pool, method)(*arguments)
            except InputError as error:
                answer = error
            except Exception:
                answer = RunError(f"An env raised an error in a worker.\n{traceback.format_exc()}")
            pipe.send(answer)
    except (EOFError, OSError):
        if pool:
            pool.close()
