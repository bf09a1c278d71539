"""What the one loop asks of a plan, wherever its steps come from and however it is judged."""

import contextlib
from typing import Protocol

from dqnx.agent import Agent
from dqnx.feeds.base import Feed
from dqnx.feeds.pair import ActorLearner
from dqnx.model.model import Policy
from dqnx.settings import Settings
from dqnx.signals import StopRequest
from dqnx.storage.metrics import Columns, Row


class Scorer(Protocol):
    def score(self, agent: Agent, with_baseline: bool) -> tuple[Row, int]:
        """The log's columns, and the steps that the agent played for them."""


class Ranker(Scorer, Protocol):
    """Its `eval_return` is also the agent's score, by which the best one is kept."""

    def allow(self, steps: float) -> None:
        """Limits the steps that it plays from now on."""

    def charge(self, scored: int) -> int: ...

    def confirms(self, agent: Agent, target: float, risk: float) -> bool: ...

    def prefers(self, agent: Agent, leader: Agent, row: Row) -> bool:
        """Whether it takes the leader's place. What that rests on is added to its `row`."""

    def playoff(self, last: Agent, leader: Agent, risk: float) -> float | None: ...


class Planned(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def pair(self) -> ActorLearner: ...

    @property
    def shares_env(self) -> bool:
        """Whether evaluation would disturb an episode that training has open."""

    def open_feed(self) -> Feed: ...

    def open_judge(
        self, stack: contextlib.ExitStack, stop: StopRequest
    ) -> tuple[Scorer, Ranker | None]:
        """With no ranker, the run's agent is its last. `stack` closes what they have opened."""

    def has_levelled_off(self, log: Columns, steps: int, usual_steps: int) -> bool: ...

    def agent(self, policy: Policy, step: int) -> Agent: ...
