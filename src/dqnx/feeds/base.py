"""What a run's loop needs from a way of collecting steps."""

import abc
from typing import Any

from dqnx.feeds.state import RunState
from dqnx.signals import StopRequest


class Feed(abc.ABC):
    state: RunState
    # The packed event of each step, until the log takes them.
    events: bytearray
    # The numbers in the last info of each episode that has ended, until the log takes them.
    endings: list[dict[str, float]]
    # False while an error would leave state that must not be saved.
    whole = True

    @abc.abstractmethod
    def advance(self, steps: int, episodes: int, stop: StopRequest) -> None:
        """Collects and learns until either count is reached. Where it stops changes nothing."""

    @abc.abstractmethod
    def snapshot(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def restore(self, snapshot: dict[str, Any]) -> None:
        """After the state itself."""

    @property
    def between_episodes(self) -> bool:
        """Whether an evaluation could borrow the env now."""
        return True

    def abandon_episodes(self) -> None:  # noqa: B027
        """Gives the env up: open episodes end as if by a time limit."""

    def close(self) -> None:  # noqa: B027
        pass
