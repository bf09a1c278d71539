"""How a run on a game gets its steps, and how it is judged."""

import contextlib
import dataclasses
from typing import Any

from dqnx.envs.base import Source
from dqnx.envs.compiled import CompiledEnv, Framed
from dqnx.envs.games.lobby import Invite
from dqnx.envs.games.source import GameSource
from dqnx.errors import InputError
from dqnx.evaluation.guests import invitation, random_guests
from dqnx.evaluation.judge import Judge
from dqnx.evaluation.matches import Matches
from dqnx.evaluation.rivalry import RivalJudge
from dqnx.feeds.base import Feed
from dqnx.feeds.compiled import CompiledFeed
from dqnx.feeds.players import PlayersFeed
from dqnx.feeds.state import RunState
from dqnx.feeds.stepper import Stepper
from dqnx.settings import Settings
from dqnx.signals import StopRequest
from dqnx.spaces import Layout
from dqnx.usercode import describe

_WAYS = {
    "rivals": "They are rivals, and learn by self-play. The score is against random play.",
    "team": "They are a team, and learn one value between them. The score is their mean return.",
    "independent": "Each learns for its own rewards. The score is their mean return.",
}


@dataclasses.dataclass(frozen=True)
class Contest:
    source: GameSource
    layout: Layout
    settings: Settings
    opponent: Invite | None
    opponent_name: str | None

    @classmethod
    def of(cls, source: Source, layout: Layout, s: Settings, opponent: Any) -> "Contest | None":
        if not isinstance(source, GameSource):
            if opponent is not None:
                raise InputError(f"{source.name} has one player, so it takes no opponent.")
            return None
        if opponent is None:
            return cls(source, layout, s, None, None)
        if s.players != "independent":
            raise InputError(
                f"Against an opponent the agent has one seat, not players={s.players}."
            )
        return cls(source, layout, s, invitation(opponent, layout), describe(opponent))

    @property
    def lanes_per_env(self) -> int:
        return 1 if self.opponent or self._compiled else len(self.source.game.names)

    def open_feed(self, state: RunState) -> Feed:
        s, source = self.settings, self.source
        if compiled := self._compiled:
            return CompiledFeed(state, Framed(compiled, self.layout))
        table = source.pool(self.layout, s, s.num_envs, True, for_guests=bool(self.opponent))
        stepper, is_team = Stepper(state, s.overlap), s.players == "team"
        return PlayersFeed(stepper, table, self.opponent, is_team, source.replayable)

    def open_judge(self, source: Source, stack: contextlib.ExitStack, stop: StopRequest) -> Judge:
        s = self.settings
        pool = source.pool(self.layout, s, min(s.eval_episodes, source.evaluation_width))
        stack.callback(pool.close)
        if s.players == "rivals":
            matches = Matches(pool, random_guests(self.layout), s.eval_max_steps, stop)
            return RivalJudge(matches, s.seed, s.eval_episodes)
        matches = Matches(pool, self.opponent, s.eval_max_steps, stop)
        return Judge(matches, s.seed, s.eval_episodes)

    def describe(self) -> str:
        seats = self.layout.seats
        assert seats
        way = _WAYS[self.settings.players] + f" (players={self.settings.players})"
        if self.opponent:
            way = f"It takes each seat in turn, against {self.opponent_name}."
        return (
            f"One network plays {len(seats.names)} seats{', and is told which' * seats.told}. {way}"
        )

    @property
    def _compiled(self) -> CompiledEnv | None:
        return self.source.self_play(self.settings)
