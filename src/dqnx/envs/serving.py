"""A worker's side of a pool: it makes its share of the envs, and answers calls about them."""

import traceback
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import cloudpickle

from dqnx.envs.base import Outcome, Pool
from dqnx.errors import InputError, RunError
from dqnx.replay.flags import ENDED

# A method's name, then its arguments.
Call = tuple[Any, ...]


class WorkerDied(RunError):
    """Its process or its machine has gone, which is no error that an env raised."""


class Worker(Protocol):
    """The way to one `Server`. Each `send` is followed by one `receive`."""

    def send(self, calls: list[Call]) -> None: ...

    def receive(self) -> list[Any]:
        """Each call's result or error."""

    def dismiss(self) -> None:
        """Asks it to close its envs, and does not wait."""

    def end(self, seconds: float) -> None:
        """Waits that long at most for it to go, and then kills it."""


class Trail(NamedTuple):
    """All that it takes to play an open episode again, and to know that it went the same way."""

    seed: int
    actions: list[Any]
    checksums: list[int]  # of the first frame, and of the frame after each action


class Server:
    """A call that it does not know goes to the pool."""

    pool: Pool | None = None

    def answer(self, calls: list[Call]) -> list[Any]:
        """Each result, or an error that survives the way back."""
        answers = []
        for method, *arguments in calls:
            try:
                function = getattr(self, method, None) or getattr(self.pool, method)
                answers.append(function(*arguments))
            except (InputError, RunError) as error:
                answers.append(error)
            except Exception:
                trace = traceback.format_exc()
                answers.append(RunError(f"An env raised an error in a worker.\n{trace}"))
        return answers

    def open(self, recipe: bytes, first: int, count: int) -> None:
        try:
            make_share = cloudpickle.loads(recipe)
        except ImportError as error:
            raise InputError(
                f"A worker cannot load the env: {error}. Install what it imports wherever "
                "workers run."
            ) from error
        self.pool = make_share(first, count)

    def step(self, actions: Sequence[Any]) -> tuple[list[Outcome], dict[int, dict[str, float]]]:
        """The numbers of the episodes that end come along, which spares a round trip each."""
        assert self.pool
        outcomes = self.pool.step(actions)
        ended = (lane for lane, outcome in enumerate(outcomes) if outcome[2] & ENDED)
        return outcomes, {lane: self.pool.final_numbers(lane) for lane in ended}

    def replay(self, trails: dict[int, Trail]) -> set[int]:
        """Gives the lanes that have come to the end of their trails without straying."""
        assert self.pool
        frames = self.pool.reset_all({lane: trail.seed for lane, trail in trails.items()})
        arrived, time = set(), 0
        while True:
            true = {n for n, f in frames.items() if zlib.crc32(f) == trails[n].checksums[time]}
            arrived |= {lane for lane in true if len(trails[lane].actions) == time}
            actions = {lane: trails[lane].actions[time] for lane in true - arrived}
            if not actions:
                return arrived
            outcomes = self.pool.step([actions.get(lane) for lane in range(self.pool.size)])
            frames = {n: outcomes[n][0] for n in actions if not outcomes[n][2] & ENDED}
            time += 1

    def close(self) -> None:
        if self.pool:
            self.pool.close()


def results(answers: list[Any]) -> list[Any]:
    """Raises the first error among them."""
    for answer in answers:
        if isinstance(answer, Exception):
            raise answer
    return answers
