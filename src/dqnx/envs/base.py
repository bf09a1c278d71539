"""What every kind of env offers to training and evaluation."""

import abc
from collections.abc import Sequence
from typing import Any

import gymnasium

from dqnx.settings import Settings, Task
from dqnx.spaces import Actions, Layout, kind_of, parts_of

# The next frame, the env's own reward, and the step's flags.
Outcome = tuple[bytes, float, int]
# The outcome for an env that was given no action.
IDLE: Outcome = (b"", 0.0, 0)


class Pool(abc.ABC):
    """Envs that step together. None resets by itself, so no reset can pass for a step."""

    size: int

    @abc.abstractmethod
    def reset(self, index: int, seed: int) -> bytes: ...

    @abc.abstractmethod
    def step(self, actions: Sequence[int | None]) -> list[Outcome]:
        """Takes an action index for each env, or None for one that is not playing."""

    def close(self) -> None:  # noqa: B027
        pass


class Source(abc.ABC):
    """One way to make envs."""

    name: str
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    masked = False
    time_limit: int | None = None
    # The name is an id that runs none of the user's code, so a file may name it.
    public = False
    # An episode can be rebuilt from its seed and its actions.
    replayable = True
    one_copy = False
    takes_workers = False
    evaluation_width = 10

    def task(self) -> Task:
        return Task(kind_of(parts_of(self.observation_space)), one_copy=self.one_copy)

    def layout(self, s: Settings) -> Layout:
        parts, actions = parts_of(self.observation_space), Actions.of(self.action_space)
        return Layout(parts, actions, self.masked, s.max_image_size)

    def describe(self, s: Settings) -> str | None:
        """The preprocessing in force, if there is any."""
        return None

    @abc.abstractmethod
    def pool(self, layout: Layout, s: Settings, size: int) -> Pool: ...

    @abc.abstractmethod
    def single(self, s: Settings, render_mode: str | None) -> gymnasium.Env:
        """One env whose observations fit `layout`, with no frames stacked."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
