"""Steps slow envs in other processes."""

import contextlib
import itertools
import os
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from dqnx.envs.base import Outcome, Pool
from dqnx.errors import InputError, RunError
from dqnx.processes import follow, kill_family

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
            arguments = (theirs, os.getpid(), recipe, first, end - first)
            process = context.Process(target=_serve, args=arguments)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        try:
            for worker in range(workers):
                self._receive(worker)  # each says when its envs are made
        except BaseException:
            self.close()
            raise

    def reset(self, index: int, seed: int) -> bytes:
        return self._ask("reset", index, seed)

    def final_numbers(self, index: int) -> dict[str, float]:
        return self._ask("final_numbers", index)

    def generator_states(self, index: int) -> bytes:
        return self._ask("generator_states", index)

    def step(self, actions: Sequence[int | None]) -> list[Outcome]:
        for worker, (first, end) in enumerate(self._shares):
            self._send(worker, "step", actions[first:end])
        # Every answer is taken before an error is raised, so that none is left in a pipe.
        answers = [self._answer(worker) for worker in range(len(self._shares))]
        return [outcome for answer in answers for outcome in _unless_error(answer)]

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + CLOSE_SECONDS
        for process in self._processes:
            process.join(max(deadline - time.monotonic(), 0))
            if process.is_alive():
                kill_family(process.pid)
                process.join()

    def _ask(self, method: str, index: int, *arguments: Any) -> Any:
        worker = next(w for w, (_, end) in enumerate(self._shares) if index < end)
        self._send(worker, method, index - self._shares[worker][0], *arguments)
        return self._receive(worker)

    def _send(self, worker: int, *call: Any) -> None:
        with contextlib.suppress(OSError):  # it has gone, and `_receive` says why
            self._pipes[worker].send(call)

    def _receive(self, worker: int) -> Any:
        return _unless_error(self._answer(worker))

    def _answer(self, worker: int) -> Any:
        pipe, process = self._pipes[worker], self._processes[worker]
        try:
            # A child of the env may keep the pipe open after the worker has died.
            while not pipe.poll(1):
                if not process.is_alive():
                    raise EOFError
            return pipe.recv()
        except (EOFError, OSError):
            process.join(CLOSE_SECONDS)
            raise RunError(f"Env worker {worker} died with exit code {process.exitcode}.") from None


def _unless_error(answer: Any) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return answer


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or an error that survives the way back."""
    try:
        return function(*arguments)
    except (InputError, RunError) as error:
        return error
    except Exception:
        return RunError(f"An env raised an error in a worker.\n{traceback.format_exc()}")


def _serve(pipe: Connection, parent_id: int, recipe: bytes, first: int, count: int) -> None:
    follow(parent_id)
    # The run decides when to stop, and closes the pipe.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(AttributeError, OSError):  # only Linux has it
        # Else a woken worker takes the core before the other workers have their actions.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    pool = _attempt(lambda: cloudpickle.loads(recipe)(first, count))
    if isinstance(pool, Exception):
        pipe.send(pool)
        return
    with contextlib.closing(pool), contextlib.suppress(EOFError, OSError):
        pipe.send(None)
        while True:
            method, *arguments = pipe.recv()
            pipe.send(_attempt(getattr(pool, method), *arguments))
