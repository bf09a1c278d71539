"""Plays games for training, for matches and for video: the network in some seats, guests in others.

To the network each seat is a lane of its own, like an env for one player. Its step runs from one
of its turns to the next, and has every reward that came between.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dqnx.acting.rollout import Rollout
from dqnx.envs.base import Pool
from dqnx.envs.games.rules import Turn
from dqnx.envs.games.table import Moves, turns_in
from dqnx.replay.flags import ENDED
from dqnx.spaces.actions import Index

# Plays one seat of one game. None leaves a move to the network.
Guest = Callable[[Turn], Index | None]
# From a game's seed and a seat to its guest.
Invite = Callable[[int, int], Guest]


class Chosen(NamedTuple):
    moves: dict[int, Moves]  # by game
    # For each lane, if the network was asked.
    notes: Any = None
    carry: Any = None


class Finished(NamedTuple):
    """A step of one lane."""

    lane: int
    action: Index
    note: Any
    reward: float
    flags: int
    frame: bytes
    next_frame: bytes


@dataclasses.dataclass
class Sitting:
    """One game."""

    lanes: dict[int, int]  # by seat, for those that the network plays
    guests: dict[int, Guest]
    returns: np.ndarray  # of each seat
    movers: list[Turn] = dataclasses.field(default_factory=list)
    views: dict[int, bytes] = dataclasses.field(default_factory=dict)  # each seat's newest frame
    moves: int = 0


class Lobby:
    """After `begin` or `settle`, a game takes `seat_movers`. Then it is over, or has moves due."""

    def __init__(self, table: Pool, rollout: Rollout):
        self.table, self.rollout = table, rollout
        self.sittings: dict[int, Sitting] = {}  # those in progress, by game
        # By lane: the action whose outcome is awaited, and its note.
        self.awaited: dict[int, tuple[Index, Any]] = {}

    def begin(self, game: int, seed: int, sitting: Sitting) -> None:
        packed = self.table.reset(game, seed)
        self.sittings[game] = sitting
        self._take_turns(sitting, packed)

    def choose(self, games: Iterable[int]) -> Chosen:
        """No game moves on."""
        moves: dict[int, Moves] = {}
        actions = notes = carry = None
        for game in games:
            sitting, moves[game] = self.sittings[game], {}
            for turn in sitting.movers:
                move = sitting.guests[turn.seat](turn) if turn.seat in sitting.guests else None
                if actions is None and turn.seat in sitting.lanes:
                    actions, notes, carry = self.rollout.choose(self.rollout.joined())
                if move is None:
                    move = actions[sitting.lanes[turn.seat]]  # type: ignore[index]
                moves[game][turn.seat] = move
        return Chosen(moves, notes, carry)

    def play(self, chosen: Chosen) -> list[Any]:
        return self.table.step([chosen.moves.get(game) for game in range(self.table.size)])

    def settle(self, game: int, chosen: Chosen, outcomes: list[Any]) -> list[Finished]:
        sitting, (packed, _, flags) = self.sittings[game], outcomes[game]
        sitting.moves += 1
        for seat, move in chosen.moves[game].items():
            if (lane := sitting.lanes.get(seat)) is not None:
                self.awaited[lane] = move, 0 if chosen.notes is None else chosen.notes[lane]
                if chosen.carry is not None:
                    self.rollout.remember([lane], [move], chosen.carry[lane : lane + 1])
        if flags & ENDED and not all(turn.flags for turn in turns_in(packed)):
            sitting.movers = []  # Its worker was lost, and the game could not be played again.
            return []
        return self._take_turns(sitting, packed)

    def seat_movers(self, game: int) -> None:
        sitting = self.sittings[game]
        for turn in sitting.movers:
            lane = sitting.lanes.get(turn.seat)
            if lane is not None and not self.rollout.stacks[lane]:
                self.rollout.begin(lane, turn.frame)
        if not sitting.movers:
            self.leave(game)

    def leave(self, game: int) -> None:
        for lane in self.sittings.pop(game).lanes.values():
            self.awaited.pop(lane, None)
            self.rollout.end(lane)

    def _take_turns(self, sitting: Sitting, packed: bytes) -> list[Finished]:
        turns, finished = turns_in(packed), []
        sitting.movers = [turn for turn in turns if not turn.flags]
        for turn in turns:
            sitting.returns[turn.seat] += turn.reward
            sitting.views[turn.seat] = turn.frame
            if (lane := sitting.lanes.get(turn.seat, -1)) in self.awaited:
                frame, next_frame, flags = self.rollout.step(lane, turn.frame, turn.flags)
                awaited = self.awaited.pop(lane)
                finished.append(Finished(lane, *awaited, turn.reward, flags, frame, next_frame))
        return finished
