"""Copies of a game as a `Pool`, so that workers and clusters serve them as they do any env.

An action is a move for each seat that is to move, and a frame is the turns that follow, packed.
"""

import pickle
from collections.abc import Sequence

from dqnx.envs.base import IDLE, Outcome, Pool
from dqnx.envs.games.rules import Game, Turn
from dqnx.envs.gym_pool import close_env
from dqnx.errors import BadValue
from dqnx.replay.flags import ENDED
from dqnx.spaces import Layout
from dqnx.spaces.actions import Index
from dqnx.spaces.seats import Seat

Moves = dict[int, Index]  # by seat
# In training, one game in this many does not say whose frames are whose. So the network also
# learns to play for a caller who names no player.
UNNAMED_EVERY = 4


def turns_in(packed: bytes) -> list[Turn]:
    """Only for what a table has just given. No file ever holds it."""
    return [Turn(*fields) for fields in pickle.loads(packed)]


class Table(Pool):
    """Without `for_guests`, turns leave out the raw observation and mask."""

    def __init__(
        self,
        games: list[Game],
        layout: Layout,
        trains: bool,
        for_guests: bool,
        owned: bool = True,
        first_index: int = 0,
    ):
        assert layout.seats
        self.games, self.layout, self.size = games, layout, len(games)
        self._for_guests, self._owned, self._first_index = for_guests, owned, first_index
        self._seats = [Seat(layout, number) for number in range(len(layout.seats.names))]
        self._may_hide = trains and not any(layout.seats.kinds)
        self._unnamed, self._is_named = Seat(layout, None), [True] * self.size

    def reset(self, index: int, seed: int) -> bytes:
        self._is_named[index] = not self._may_hide or seed % UNNAMED_EVERY > 0
        try:
            return self._packed(index, self.games[index].reset(seed))
        except BadValue as error:
            raise error.in_env(self._first_index + index, ", after a reset") from error

    def step(self, actions: Sequence[Moves | None]) -> list[Outcome]:
        outcomes = [IDLE] * self.size
        try:
            for index, moves in enumerate(actions):
                if moves is not None:
                    own = {seat: self._seats[seat].action(move) for seat, move in moves.items()}
                    turns = self.games[index].step(own)
                    over = all(turn.flags for turn in turns)
                    outcomes[index] = self._packed(index, turns), 0.0, ENDED * over
        except BadValue as error:
            raise error.in_env(self._first_index + index) from error
        return outcomes

    def close(self) -> None:
        for game in self.games if self._owned else ():
            close_env(game.env)

    def _packed(self, index: int, turns: list[Turn]) -> bytes:
        layout, framed = self.layout, []
        for turn in turns:
            seat = self._seats[turn.seat] if self._is_named[index] else self._unnamed
            seen, allowed = seat.observation(turn.observation), None
            if layout.masked:
                mask = seat.mask(turn.observation, turn.mask)
                allowed = layout.checked_mask(seen, mask, turn.flags > 0)
            raw = (turn.observation, turn.mask) if self._for_guests else (None, None)
            framed.append((turn.seat, *raw, turn.reward, turn.flags, layout.encode(seen, allowed)))
        return pickle.dumps(framed)
