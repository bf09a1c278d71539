"""What an env's steps cost by the clock, measured so that a busy machine does not add to it."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dqnx.envs.base import Cost, Outcome, Pool

# Its second number is how long this thread has been ready to run, with no core free for it.
SCHEDULE = Path("/proc/thread-self/schedstat")


class Times(NamedTuple):
    seconds: float
    computing: float


@dataclasses.dataclass
class Stopwatch:
    steps: list[Times] = dataclasses.field(default_factory=list)
    resets: list[Times] = dataclasses.field(default_factory=list)

    def cost(self) -> Cost:
        if not self.steps:
            return Cost()
        step = _usual(self.steps)
        return Cost(step.seconds, _usual(self.resets).seconds, step.computing < step.seconds / 2)


class TimedPool(Pool):
    """For a probe, which steps one env at a time."""

    def __init__(self, pool: Pool, watch: Stopwatch):
        self.pool, self.watch, self.size = pool, watch, pool.size

    def reset(self, index: int, seed: int) -> bytes:
        with _timing(self.watch.resets):
            return self.pool.reset(index, seed)

    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        with _timing(self.watch.steps):
            return self.pool.step(actions)


def _usual(times: list[Times]) -> Times:
    """The lower quartile. Compiling, collecting garbage and other programs only ever add time."""
    return sorted(times)[len(times) // 4]


@contextlib.contextmanager
def _timing(times: list[Times]) -> Iterator[None]:
    queued, wall, cpu = _queued_seconds(), time.perf_counter(), time.process_time()
    yield
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    times.append(Times(max(wall - (_queued_seconds() - queued), min(cpu, wall)), cpu))


def _queued_seconds() -> float:
    try:
        return int(SCHEDULE.read_bytes().split()[1]) / 1e9
    except OSError:  # only Linux has it
        return 0.0
