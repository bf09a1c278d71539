"""Hides slow resets: while an env plays, a second copy is reset for its next episode."""

from collections.abc import Mapping

from dqnx.envs.local_worker import LocalWorker
from dqnx.envs.serving import Worker, results
from dqnx.envs.workers import MakeShare, WorkerPool, close_workers
from dqnx.errors import InputError, RunError


class StandbyPool(WorkerPool):
    """A worker for each env, and one more for each env whose next seed it is told.

    Only for an env that follows its seed: which copy plays an episode then changes nothing.
    """

    def __init__(self, make_share: MakeShare, size: int):
        self._spares: dict[int, Worker] = {}
        self._seeds: dict[int, int] = {}  # that the spares are being reset with
        self._without: set[int] = set()
        super().__init__(make_share, [1] * size)

    def expect(self, index: int, seed: int) -> None:
        if index in self._seeds:
            self._spare_frame(index)
        if index in self._without:
            return
        opening = []
        if index not in self._spares:
            self._spares[index], opening = LocalWorker(), [self._openings[index]]
        self._spares[index].send([*opening, ("reset", 0, seed)])
        self._seeds[index] = seed

    def reset_all(self, seeds: Mapping[int, int]) -> dict[int, bytes]:
        frames = {}
        for index, seed in seeds.items():
            if self._seeds.get(index) == seed and (frame := self._spare_frame(index)) is not None:
                frames[index] = frame
                spare, self._spares[index] = self._spares[index], self._workers[index]
                self._workers[index] = spare
        return frames | super().reset_all({n: s for n, s in seeds.items() if n not in frames})

    def close(self) -> None:
        close_workers([*self._workers, *self._spares.values()])

    def _spare_frame(self, index: int) -> bytes | None:
        """A spare that fails is given up, since it may only be one copy too many. A fault of the
        env's own shows again in the copy that plays."""
        del self._seeds[index]
        try:
            return results(self._spares[index].receive())[-1]
        except (InputError, RunError):
            self._without.add(index)
            close_workers([self._spares.pop(index)])
            return None
