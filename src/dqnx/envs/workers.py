"""Shares a pool's envs out among workers, and forwards each call to the one that has the env."""

import collections
import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import cloudpickle

from dqnx.envs.base import IDLE, Outcome, Pool
from dqnx.envs.local_worker import LocalWorker
from dqnx.envs.serving import Call, Worker, results
from dqnx.errors import InputError

CLOSE_SECONDS = 5

# From the index of its first env and their count, builds inside a worker the pool for those envs.
MakeShare = Callable[[int, int], Pool]


class WorkerPool(Pool):
    """`sizes` has each worker's count of envs, and `start` is called once for each in turn."""

    def __init__(
        self, make_share: MakeShare, sizes: Sequence[int], start: Callable[[], Worker] = LocalWorker
    ):
        try:
            recipe = cloudpickle.dumps(make_share)
        except Exception as error:
            raise InputError(
                f"The env cannot be sent to a worker process: {error}. Make what it holds inside "
                "the function that makes the env, or set workers=0."
            ) from error
        self.size = sum(sizes)
        self._shares = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        self._places = [(w, lane) for w, size in enumerate(sizes) for lane in range(size)]
        self._openings = [("open", recipe, first, end - first) for first, end in self._shares]
        self._workers: list[Worker] = []
        self._hints: dict[int, list[Call]] = {}  # They travel with their worker's next call.
        self._final_numbers: dict[int, dict[str, float]] = {}
        try:
            self._workers.extend(start() for _ in sizes)
            self._exchange(dict(enumerate(self._openings)))
        except BaseException:
            self.close()
            raise

    def ask(self, method: str, index: int, *arguments: Any) -> Any:
        """Any method of the served pools that takes an env's index first."""
        worker, lane = self._places[index]
        return self._exchange({worker: (method, lane, *arguments)})[worker]

    def reset(self, index: int, seed: int) -> bytes:
        return self.reset_all({index: seed})[index]

    def reset_all(self, seeds: Mapping[int, int]) -> dict[int, bytes]:
        by_worker: dict[int, dict[int, int]] = collections.defaultdict(dict)
        for index, seed in seeds.items():
            worker, lane = self._places[index]
            by_worker[worker][lane] = seed
        answers = self._exchange({w: ("reset_all", lanes) for w, lanes in by_worker.items()})
        return {self._shares[w][0] + n: answers[w][n] for w in answers for n in answers[w]}

    def expect(self, index: int, seed: int) -> None:
        worker, lane = self._places[index]
        self._hints.setdefault(worker, []).append(("expect", lane, seed))

    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        shares = enumerate(actions[first:end] for first, end in self._shares)
        calls = {w: ("step", own) for w, own in shares if any(a is not None for a in own)}
        outcomes = [IDLE] * self.size
        for worker, (own, numbers) in self._exchange(calls).items():
            first, end = self._shares[worker]
            outcomes[first:end] = own
            self._final_numbers |= {first + lane: each for lane, each in numbers.items()}
        return outcomes

    def final_numbers(self, index: int) -> dict[str, float]:
        return self._final_numbers[index]

    def generator_states(self, index: int) -> bytes:
        return self.ask("generator_states", index)

    def close(self) -> None:
        close_workers(self._workers)

    def _exchange(self, calls: Mapping[int, Call]) -> dict[int, Any]:
        """All those workers work at once."""
        for worker, call in calls.items():
            self._workers[worker].send([*self._hints.pop(worker, ()), call])
        # Every answer is taken before an error is raised, so that none is left in a pipe.
        answers = {worker: self._workers[worker].receive() for worker in calls}
        return {worker: results(each)[-1] for worker, each in answers.items()}


def split(total: int, weights: Sequence[float]) -> list[int]:
    """Whole shares of `total`, in proportion to `weights`."""
    sums = list(itertools.accumulate(weights, initial=0))
    return [b - a for a, b in itertools.pairwise(round(total * s / sums[-1]) for s in sums)]


def close_workers(workers: Iterable[Worker]) -> None:
    workers = list(workers)
    for worker in workers:
        worker.dismiss()
    deadline = time.monotonic() + CLOSE_SECONDS
    for worker in workers:
        worker.end(max(deadline - time.monotonic(), 0))
