"""Plays whole games greedily: an agent in each seat in turn against guests, or in all seats."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dqnx.acting.rollout import Rollout, greedy
from dqnx.agent import Agent
from dqnx.envs.base import Pool
from dqnx.envs.games.lobby import Chosen, Invite, Lobby, Sitting
from dqnx.errors import BadValue, RunError
from dqnx.evaluation.episodes import UNLIMITED_ENV_CAP, Abandoned, Evaluation
from dqnx.evaluation.guests import random_guests
from dqnx.model.model import Model
from dqnx.seeds import derive_seed
from dqnx.signals import StopRequest


class Record(NamedTuple):
    """A game is won with a higher return than every other seat's, and drawn with the highest."""

    wins: int
    draws: int
    losses: int

    @property
    def points(self) -> float:
        """As a share: 1 for a win, and a half for a draw."""
        return (self.wins + self.draws / 2) / (sum(self) or math.nan)


@dataclasses.dataclass(frozen=True, repr=False)
class Match(Evaluation):
    """`returns` are the agent's own, or the mean over the seats where it has them all."""

    seats: dict[str, Record]
    seat_returns: dict[str, float]  # the mean in each seat that the agent had
    record: Record  # over all of those

    wins = property(lambda self: self.record.wins)
    draws = property(lambda self: self.record.draws)
    losses = property(lambda self: self.record.losses)
    points = property(lambda self: self.record.points)

    def __repr__(self) -> str:
        return f"Match(mean={self.mean:.6g}, games={len(self.returns)}, seats={self.seats})"


@dataclasses.dataclass(frozen=True)
class Lineup:
    """Who plays. `own` plays in place of the agent, or leaves moves to it."""

    opponent: Invite | None = None
    own: Invite | None = None
    uses_network: bool = True

    def seats_of(self, number: int, seats: int) -> list[int]:
        return [number % seats] if self.opponent else list(range(seats))

    def sitting(self, game: int, number: int, seed: int, seats: int) -> Sitting:
        ours = self.seats_of(number, seats)
        invites = {seat: self.own if seat in ours else self.opponent for seat in range(seats)}
        guests = {seat: invite(seed, seat) for seat, invite in invites.items() if invite}
        lanes = {seat: game * len(ours) + n for n, seat in enumerate(ours) if self.uses_network}
        return Sitting(lanes, guests, np.zeros(seats))


class Matches:
    """A judge can use it as it does an `Evaluator`."""

    time_limit = None

    def __init__(
        self, pool: Pool, opponent: Invite | None, max_steps: int, stop: StopRequest | None = None
    ):
        self.pool, self.opponent, self.stop = pool, opponent, stop or StopRequest()
        self.cap, self.steps = max_steps or UNLIMITED_ENV_CAP, 0

    def greedy(self, agent: Agent, episodes: int, seed: int, most_steps: float = math.inf) -> Match:
        return self.play(agent.model, agent, Lineup(self.opponent), episodes, seed)

    def random(self, agent: Agent, episodes: int, seed: int, most_steps: float = math.inf) -> Match:
        lineup = Lineup(self.opponent, random_guests(agent.model.layout), uses_network=False)
        return self.play(agent.model, None, lineup, episodes, seed)

    def play(
        self, model: Model, agent: Agent | None, lineup: Lineup, games: int, seed: int
    ) -> Match:
        sittings: list[Sitting] = []
        for _ in self.moves(model, agent, lineup, games, seed, sittings):
            pass
        assert model.layout.seats
        return _summed(sittings, lineup, model.layout.seats.names)

    def moves(
        self,
        model: Model,
        agent: Agent | None,
        lineup: Lineup,
        games: int,
        seed: int,
        sittings: list[Sitting],
    ) -> Iterator[Chosen | None]:
        """Gives each round of moves before it is played, and None as each game ends. `sittings`
        gains each game."""
        assert model.layout.seats
        pool, seats = self.pool, len(model.layout.seats.names)
        lanes = pool.size * len(lineup.seats_of(0, seats))
        choose = greedy(model, agent.stack_values(lanes)) if agent else None
        lobby = Lobby(pool, Rollout(model, lanes, choose))  # type: ignore[arg-type]
        try:
            while lobby.sittings or len(sittings) < games:
                if self.stop.requested:
                    raise Abandoned
                for game in range(pool.size):
                    if game not in lobby.sittings and (number := len(sittings)) < games:
                        # Each seat gets the same games, as far as chance makes them.
                        own_seed = derive_seed(seed, number // seats if lineup.opponent else number)
                        sittings.append(lineup.sitting(game, number, own_seed, seats))
                        lobby.begin(game, own_seed, sittings[-1])
                        lobby.seat_movers(game)
                chosen = lobby.choose(lobby.sittings)
                yield chosen
                outcomes = lobby.play(chosen)
                self.steps += len(chosen.moves)
                for game in chosen.moves:
                    lobby.settle(game, chosen, outcomes)
                    lobby.seat_movers(game)
                    if game in lobby.sittings and lobby.sittings[game].moves == self.cap:
                        lobby.leave(game)
                    if game not in lobby.sittings:
                        yield None
        except BadValue as error:
            raise RunError(f"In an evaluation, {error}") from error


def _summed(sittings: list[Sitting], lineup: Lineup, names: tuple[str, ...]) -> Match:
    returns = np.array([sitting.returns for sitting in sittings])
    ours = np.zeros(returns.shape, bool)
    for number in range(len(sittings)):
        ours[number, lineup.seats_of(number, len(names))] = True
    records, means = {}, {}
    for seat, name in enumerate(names):
        had = returns[ours[:, seat]]
        lead = had[:, seat] - np.delete(had, seat, 1).max(1, initial=-np.inf)
        records[name] = Record(*(int(count.sum()) for count in (lead > 0, lead == 0, lead < 0)))
        means[name] = float(had[:, seat].mean()) if len(had) else math.nan
    whole = Record(*map(sum, zip(*records.values(), strict=True)))
    return Match(
        returns=returns.mean(1, where=ours),
        lengths=np.array([sitting.moves for sitting in sittings]),
        capped=sum(bool(sitting.movers) for sitting in sittings),
        action_shares=np.full(1, math.nan),
        predicted_q=math.nan,
        earned=math.nan,
        exact=False,
        info={"points": whole.points} if lineup.opponent else {},
        record=whole,
        seats=records,
        seat_returns=means,
    )
