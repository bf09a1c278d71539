"""What every kind of env offers to training and evaluation."""

import abc
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from dqnx.envs.goals import goal_parts
from dqnx.errors import InputError, NotFinite
from dqnx.replay.hindsight import Goals
from dqnx.settings import Settings, Task
from dqnx.spaces import Layout, Part
from dqnx.spaces.interface import Interface

# The next frame, the env's own reward, and the step's flags.
Outcome = tuple[bytes, float, int]
# The outcome for an env that was given no action.
IDLE: Outcome = (b"", 0.0, 0)
# A step of this long outlasts several updates, and many round trips to a worker.
SLOW_SECONDS = 0.002
# A reset of this many steps, and of this long, is worth a spare copy of the env.
SLOW_RESET_STEPS, SLOW_RESET_SECONDS = 4, 0.02


@dataclasses.dataclass(frozen=True)
class Habits:
    """What a few steps have shown about an env's copies."""

    shared: bool = False  # two in one process disturb each other, or a second cannot be made
    follows_seed: bool = True
    own_order: bool = False  # each new copy goes through the same episodes, whatever the seeds
    may_repeat: bool = False  # no seed has made a difference
    twins_agree: bool = True  # a second copy plays as the first did


@dataclasses.dataclass(frozen=True)
class Cost:
    """What those steps took, in seconds."""

    step: float = 0.0
    reset: float = 0.0
    waits: bool = False  # for something else, and so needs no core of its own

    @property
    def slow(self) -> bool:
        return self.step >= SLOW_SECONDS

    @property
    def slow_reset(self) -> bool:
        return self.reset >= max(SLOW_RESET_STEPS * self.step, SLOW_RESET_SECONDS)


class Pool(abc.ABC):
    """Envs that step together. None resets by itself, so no reset can pass for a step."""

    size: int

    @abc.abstractmethod
    def reset(self, index: int, seed: int) -> bytes: ...

    @abc.abstractmethod
    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        """Takes an action index for each env, or None for one that is not playing."""

    def reset_all(self, seeds: Mapping[int, int]) -> dict[int, bytes]:
        """The first frame of each of those envs. Workers reset theirs at the same time."""
        return {index: self.reset(index, seed) for index, seed in seeds.items()}

    def expect(self, index: int, seed: int) -> None:  # noqa: B027
        """A hint that this env's next reset will have this seed."""

    def final_numbers(self, index: int) -> dict[str, float]:
        """Those in the `info` of the step that last ended that env's episode."""
        return {}

    def generator_states(self, index: int) -> bytes:
        """Changes whenever that env draws a random number. Only asked of one that may repeat."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        pass


class Source(Interface, abc.ABC):
    """One way to make envs."""

    name: str
    given: Any  # what the user gave as the env
    wrappers: tuple[Any, ...] = ()
    cluster: str | None = None  # the address of the Ray cluster that its workers run on
    time_limit: int | None = None
    # The name is an id that runs none of the user's code, so a file may name it.
    public = False
    # An episode can be rebuilt from its seed and its actions.
    replayable = True
    one_copy = False
    takes_workers = False
    habits = Habits()
    cost = Cost()
    helpful_workers = 0  # the most that would make it quicker on this machine
    stays_because: str | None = None  # why a slow env cannot go to workers
    widest_evaluation = 10
    has_goals = False

    def task(self, parts: tuple[Part, ...]) -> Task:
        return dataclasses.replace(
            super().task(parts),
            one_copy=self.one_copy,
            shared=self.habits.shared,
            own_order=self.habits.own_order,
            goals=self.has_goals and goal_parts(parts) is not None,
            slow=self.cost.slow,
            workers=self.helpful_workers,
            on_cluster=bool(self.cluster),
        )

    def examine(self, layout: Layout, workers: int = 0, training: bool = False) -> None:
        """Finds out its `habits` and `cost`. With `training`, refuses what cannot be learned."""
        if self.first_observation is not None:
            with contextlib.suppress(NotFinite):  # a fault of the run, which names its step
                layout.encode(self.first_observation, np.ones(1))

    def workers_for_resume(self, s: Settings, given: int | None) -> int:
        """A run keeps its workers unless it is given others, and a cluster needs some."""
        workers = s.workers or (s.num_envs if self.cluster else 0)
        return workers if given is None else given

    @property
    def evaluation_width(self) -> int:
        """An env that ignores its seed only moves on to new episodes within one copy."""
        return self.widest_evaluation if self.habits.follows_seed and not self.one_copy else 1

    def goals(self, layout: Layout) -> Goals:
        raise InputError(f"hindsight needs goals, and {self.name} has none.")

    def describe(self, s: Settings) -> str | None:
        """The preprocessing in force, if there is any."""
        return None

    @abc.abstractmethod
    def pool(self, layout: Layout, s: Settings, size: int) -> Pool: ...

    @abc.abstractmethod
    def single(self, s: Settings, render_mode: str | None) -> gymnasium.Env:
        """One env whose observations fit `layout`, with no frames stacked."""

    def close(self) -> None:
        pass

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
