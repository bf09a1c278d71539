"""The seats of a game, and how one network serves them all.

If the network is told the seat, its observation is a Dict: the player's number, and a member for
each kind of seat, which is blank for all kinds but the player's own. Kinds also have actions of
their own, end to end, of which a mask leaves the player's.
"""

import dataclasses
import functools
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from dqnx.errors import InputError, nearest
from dqnx.spaces.actions import Actions, Index
from dqnx.spaces.parts import MASK_KEYS, Part

if TYPE_CHECKING:
    from dqnx.spaces.layout import Layout

PLAYER = "player"


@dataclasses.dataclass(frozen=True)
class Seats:
    names: tuple[str, ...]
    kinds: tuple[int, ...]  # Seats with the same spaces are of one kind.
    told: bool
    actions: tuple[Actions, ...] = ()  # of each kind, if there are several
    masks_beside: bool = False  # the observations, and not in them

    def key_of(self, kind: int) -> str:
        return f"observation_{kind}" if any(self.kinds) else "observation"

    def number_of(self, player: Any) -> int | None:
        if player is None:
            if any(self.kinds):
                listed = ", ".join(self.names)
                raise InputError(f"The seats see or act differently, so give player=: {listed}.")
            return None
        if str(player) not in self.names:
            raise InputError(
                f"There is no player {player!r}; there are {', '.join(self.names)}."
                + nearest(str(player), self.names)
            )
        return self.names.index(str(player))


class Seat:
    """Translates between one player's own spaces and the layout's. With no number, the network is
    not told who plays."""

    def __init__(self, layout: "Layout", number: int | None):
        self._layout, self._number, self.actions = layout, number, layout.actions
        self.seats = seats = layout.seats or Seats((), (), told=False)
        self.entries = slice(None)  # of the Q-values
        self._kind = 0 if number is None else seats.kinds[number]
        if seats.actions:
            starts = [0, *itertools.accumulate(actions.count for actions in seats.actions)]
            self.actions = seats.actions[self._kind]
            self.entries = slice(*starts[self._kind : self._kind + 2])

    @classmethod
    def named(cls, layout: "Layout", player: Any) -> "Seat":
        if layout.seats is None and player is not None:
            raise InputError("This agent was not trained on a game, so it takes no player.")
        return cls(layout, layout.seats.number_of(player) if layout.seats else None)

    def observation(self, own: Any) -> Any:
        if not self.seats.told:
            return own
        key = self.seats.key_of(self._kind)
        whole: dict[Any, Any] = {key: own}
        lead = self._lead(own)
        for part in self._layout.parts:
            if part.path[0] not in (key, PLAYER):
                inner = functools.reduce(lambda d, k: d.setdefault(k, {}), part.path[:-1], whole)
                inner[part.path[-1]] = np.broadcast_to(_blank(part), (*lead, *part.shape))
        unknown = len(self.seats.names)
        return whole | {PLAYER: np.full(lead, unknown if self._number is None else self._number)}

    def mask(self, own: Any, mask: Any, stacked: bool = False) -> Any:
        """`own` is the player's observation, which may hold the mask."""
        if not self.seats.actions:
            return mask
        lead = self._lead(own)[: -1 if stacked else None]
        if stacked:  # The newest frame's counts.
            own = {key: np.asarray(own[key])[..., -1, :] for key in _mask_keys(own)}
        allowed = np.zeros((*lead, self._layout.actions.count), bool)
        allowed[..., self.entries] = True
        for flags in masks_of(own, mask):
            allowed[..., self.entries] &= self.actions.allowed(flags, lead)
        return allowed

    def action(self, index: Index) -> Any:
        return self.actions.action(index - self.entries.start if self.entries.start else index)

    def index(self, action: Any) -> Index:
        index = self.actions.index(action)
        return index + self.entries.start if self.entries.start else index

    def _lead(self, own: Any) -> tuple[int, ...]:
        key = self.seats.key_of(self._kind)
        part = next(part for part in self._layout.parts if part.path[0] == key)
        return part.lead_in({key: own})


def masks_of(observation: Any, mask: Any) -> list[Any]:
    """The one beside an observation, and those in it."""
    held = [observation[key] for key in _mask_keys(observation)]
    return held if mask is None else [*held, mask]


def _mask_keys(observation: Any) -> list[str]:
    return [key for key in MASK_KEYS if isinstance(observation, dict) and key in observation]


def _blank(part: Part) -> Any:
    if part.role == "symbols":
        return np.reshape(part.starts, part.shape)
    return part.levels[0] if part.levels else 0
