"""A worker that outlives its machine: a new one plays the open episodes again from their seeds."""

import logging
import zlib
from collections.abc import Callable
from typing import Any

from dqnx.envs.serving import Call, Trail, Worker, WorkerDied, results
from dqnx.errors import RunError
from dqnx.replay.flags import ENDED

# Of one call. An env that kills its worker every time must not do so for ever.
RETRIES = 3
LONGEST_TRAIL = 100_000


class RebuildingWorker:
    """An episode that does not go the same way again ends where it was, as if by a time limit."""

    def __init__(self, start: Callable[[], Worker]):
        self._start, self._worker = start, start()
        self._opening: Call | None = None
        self._calls: list[Call] = []
        self._frames: dict[int, bytes] = {}  # the newest of each open episode
        self._trails: dict[int, Trail] = {}
        self._cut: set[int] = set()

    def send(self, calls: list[Call]) -> None:
        self._calls = calls
        self._worker.send([self._without_cut(call) for call in calls])

    def receive(self) -> list[Any]:
        for retry in range(RETRIES + 1):
            try:
                if retry:
                    self._rebuild()
                    self.send(self._calls)
                answers = self._answers()
                break
            except WorkerDied as error:
                if retry == RETRIES:
                    raise RunError(f"{error} So did {RETRIES} more in its place.") from None
                logging.getLogger("dqnx").warning("%s Its envs are being rebuilt.", error)
        for call, answer in zip(self._calls, answers, strict=True):
            if not isinstance(answer, Exception):
                self._follow(call, answer)
        return answers

    def dismiss(self) -> None:
        self._worker.dismiss()

    def end(self, seconds: float) -> None:
        self._worker.end(seconds)

    def _answers(self) -> list[Any]:
        """A machine that goes down may lose its own workers first, and still say so."""
        answers = self._worker.receive()
        results([answer for answer in answers if isinstance(answer, WorkerDied)])
        return answers

    def _rebuild(self) -> None:
        self._worker.end(0)
        self._worker = self._start()
        if self._opening is None:
            return
        self._worker.send([self._opening, ("replay", self._trails)])
        arrived = results(self._answers())[-1]
        self._trails = {lane: self._trails[lane] for lane in arrived}
        self._cut = self._frames.keys() - arrived
        if self._cut:
            logging.getLogger("dqnx").warning(
                "Open episodes that could not be played again end as truncated: %d.", len(self._cut)
            )

    def _without_cut(self, call: Call) -> Call:
        if call[0] != "step" or not self._cut:
            return call
        return "step", [None if lane in self._cut else a for lane, a in enumerate(call[1])]

    def _follow(self, call: Call, answer: Any) -> None:
        match call:
            case ("open", *_):
                self._opening = call
            case ("reset_all", seeds):
                for lane, frame in answer.items():
                    self._trails[lane] = Trail(seeds[lane], [], [zlib.crc32(frame)])
                self._frames |= answer
                self._cut -= answer.keys()
            case ("step", actions):
                outcomes, numbers = answer
                for lane in (lane for lane, action in enumerate(actions) if action is not None):
                    if lane in self._cut:
                        outcomes[lane], numbers[lane] = (self._frames[lane], 0.0, ENDED), {}
                    frame, _, flags = outcomes[lane]
                    self._extend(lane, actions[lane], frame, ended=flags & ENDED > 0)

    def _extend(self, lane: int, action: Any, frame: bytes, ended: bool) -> None:
        self._frames[lane] = frame
        if ended:
            del self._frames[lane]
        if (trail := self._trails.get(lane)) is None:
            return
        trail.actions.append(action)
        trail.checksums.append(zlib.crc32(frame))
        if ended or len(trail.actions) > LONGEST_TRAIL:
            del self._trails[lane]
