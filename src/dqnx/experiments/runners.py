"""Where jobs run: on this machine's cores, or on a Ray cluster."""

import abc
import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent import futures
from typing import Any

import loky
import psutil

from dqnx.errors import InputError, import_extra
from dqnx.experiments.jobs import Job, attempt, attempt_elsewhere, pack, unpack

# Jobs share the machine, so each keeps its arithmetic on one core.
ONE_CORE = {
    "PJRT_NPROC": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
RETRIES = 3  # of a job whose node died
Result = dict[str, Any]


class Runner(abc.ABC):
    slots: int

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Result]]:
        """Yields results as they come. The next job is asked for only when a slot is free."""
        waiting = iter(jobs)
        running: dict[futures.Future, Job] = {}
        while True:
            while len(running) < self.slots and (job := next(waiting, None)):
                if (result := job.result()) is not None:
                    yield job, result
                else:
                    running[self.submit(job)] = job
            if not running:
                return
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                job = running.pop(future)
                try:
                    result = self.collect(job, future)
                except Exception as error:
                    cause = str(error).strip().partition("\n")[0]
                    result = {"error": f"Its process ended: {type(error).__name__}: {cause}"}
                yield job, result

    @abc.abstractmethod
    def submit(self, job: Job) -> futures.Future: ...

    @abc.abstractmethod
    def collect(self, job: Job, future: futures.Future) -> Result: ...

    @abc.abstractmethod
    def close(self) -> None: ...


class LocalRunner(Runner):
    """Each slot is a process that stays, so it compiles once. Each is a pool of its own, since a
    crash breaks a whole pool."""

    def __init__(self, slots: int | None):
        self.slots = slots or loky.cpu_count()
        self._idle: list[Any] = []
        self._busy: dict[futures.Future, Any] = {}

    def submit(self, job: Job) -> futures.Future:
        lane = self._idle.pop() if self._idle else self._new_lane()
        future = lane.submit(attempt, job)
        self._busy[future] = lane
        return future

    def collect(self, job: Job, future: futures.Future) -> Result:
        lane = self._busy.pop(future)
        if future.exception():
            lane.shutdown(kill_workers=True)
        else:
            self._idle.append(lane)
        return future.result()

    def close(self) -> None:
        for lane in [*self._idle, *self._busy.values()]:
            lane.shutdown(kill_workers=True)

    def _new_lane(self) -> Any:
        env = ONE_CORE if self.slots > 1 else None
        return loky.ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=env)


def _follow(parent_id: int) -> None:
    """Ends a worker whose parent was killed, which would otherwise keep its run folder locked."""

    def watch() -> None:
        while os.getppid() == parent_id and psutil.pid_exists(parent_id):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class RayRunner(Runner):
    """Nodes need dqnx installed, and no shared disk."""

    def __init__(self, address: str, slots: int | None):
        self.ray = import_extra("ray", "ray", "A Ray cluster")
        self._ours = not self.ray.is_initialized()
        if self._ours:
            _check_reachable(address)
            try:
                self.ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        self.slots = slots or max(int(self.ray.cluster_resources().get("CPU", 1)), 1)
        options = {"num_cpus": 1, "max_retries": RETRIES, "runtime_env": {"env_vars": ONE_CORE}}
        self._task = self.ray.remote(**options)(attempt_elsewhere)
        self._references: dict[futures.Future, Any] = {}

    def submit(self, job: Job) -> futures.Future:
        reference = self._task.remote(job, pack(job.folder))
        future = reference.future()
        self._references[future] = reference
        return future

    def collect(self, job: Job, future: futures.Future) -> Result:
        del self._references[future]
        result, files = future.result()
        unpack(files, job.folder)
        return result

    def close(self) -> None:
        for reference in self._references.values():
            self.ray.cancel(reference, force=True)
        if self._ours:
            self.ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, colon, port = address.removeprefix("ray://").rpartition(":")
    if not colon:
        return
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from error


def open_runner(ray: str | None, slots: int | None) -> contextlib.closing[Runner]:
    return contextlib.closing(RayRunner(ray, slots) if ray else LocalRunner(slots))
