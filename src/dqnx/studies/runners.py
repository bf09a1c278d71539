"""Where jobs run: on this machine's cores, or on a Ray cluster."""

import abc
import collections
import contextlib
import logging
import os
from collections.abc import Collection, Iterable, Iterator
from concurrent import futures
from typing import Any

import jax
import loky

from dqnx.envs.cluster import Cluster
from dqnx.processes import cores, follow
from dqnx.studies.jobs import Job, attempt, attempt_elsewhere, pack, unpack
from dqnx.studies.study import Design
from dqnx.xla.fusion import on_cpu
from dqnx.xla.memory import free_bytes

# Jobs share the machine, so each keeps its arithmetic on one core.
ONE_CORE = {
    "PJRT_NPROC": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
PROCESS_BYTES = 600_000_000  # Python, JAX and the compiled code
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

    def __init__(self, slots: int | None, job_bytes: int):
        self._cards = _visible_cards()
        wanted = slots or len(self._cards) or cores()
        fit = max(len(self._cards), 1) * (free_bytes() // (job_bytes + PROCESS_BYTES))
        self.slots = max(min(wanted, fit), 1)
        if self.slots < wanted:
            logging.getLogger("dqnx").warning("Memory allows %d jobs at a time.", self.slots)
        self._idle: list[Any] = []
        self._busy: dict[futures.Future, Any] = {}
        self._card_of: dict[Any, str] = {}

    def submit(self, job: Job) -> futures.Future:
        lane = self._idle.pop() if self._idle else self._new_lane()
        future = lane.submit(attempt, job)
        self._busy[future] = lane
        return future

    def collect(self, job: Job, future: futures.Future) -> Result:
        lane = self._busy.pop(future)
        if future.exception():
            lane.shutdown(kill_workers=True)
            self._card_of.pop(lane, None)
        else:
            self._idle.append(lane)
        return future.result()

    def close(self) -> None:
        for lane in [*self._idle, *self._busy.values()]:
            lane.shutdown(kill_workers=True)

    def _new_lane(self) -> Any:
        env = dict(ONE_CORE) if self.slots > 1 else {}
        if self._cards:
            use = collections.Counter(self._card_of.values())
            env["CUDA_VISIBLE_DEVICES"] = min(self._cards, key=use.__getitem__)
        lane = loky.ProcessPoolExecutor(1, initializer=follow, initargs=(os.getpid(),), env=env)
        self._card_of[lane] = env.get("CUDA_VISIBLE_DEVICES", "")
        return lane


def _visible_cards() -> list[str]:
    if on_cpu():
        return []
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",") if named else [str(n) for n in range(jax.local_device_count())]


class RayRunner(Runner):
    """Nodes need dqnx installed, and no shared disk."""

    def __init__(self, address: str, slots: int | None):
        self._cluster = Cluster(address)
        self.ray = self._cluster.ray
        resources = self.ray.cluster_resources()
        cards = resources.get("GPU", 0)
        self.slots = slots or max(int(cards or resources.get("CPU", 1)), 1)
        options = {"num_cpus": 1, "max_retries": RETRIES, "runtime_env": {"env_vars": ONE_CORE}}
        # Ray hides every card from a job that asks for none. More jobs than cards share them.
        options["num_gpus"] = cards and 1 / -(-self.slots // cards)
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
        self._cluster.close()


def open_runner(
    ray: str | None, slots: int | None, designs: Collection[Design]
) -> contextlib.closing[Runner]:
    if ray:
        return contextlib.closing(RayRunner(ray, slots))
    return contextlib.closing(LocalRunner(slots, max(each.bytes_needed for each in designs)))
