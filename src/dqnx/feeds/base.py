"""What the loop needs from a way of collecting steps."""

import abc
from typing import Any

from dqnx.feeds.state import Core
from dqnx.signals import StopRequest


class Driver(abc.ABC):
    core: Core
    # The packed action, reward and flags of each step, until the log takes them.
    events: bytearray
    # False once an error has left state that must not be saved.
    whole = True

    @abc.abstractmethod
    def advance(self, steps: int, episodes: int, stop: StopRequest) -> None:
        """Collects and learns until either count is reached. Where it stops changes nothing."""

    @abc.abstractmethod
    def snapshot(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def restore(self, snapshot: dict[str, Any]) -> None: ...

    @property
    def between_episodes(self) -> bool:
        """Whether an evaluation could borrow the env now."""
        return True

    def abandon_episodes(self) -> None:  # noqa: B027
        """Gives the env up: open episodes end as if by a time limit."""

    def close(self) -> None:
        self.core.close()
