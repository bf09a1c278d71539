"""Whoever plays a seat in place of the network: chance, another agent, or a user's function."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dqnx import usercode
from dqnx.agent import Agent, as_agent
from dqnx.envs.games.lobby import Guest, Invite
from dqnx.envs.games.rules import Turn
from dqnx.errors import InputError
from dqnx.seeds import derive_seed
from dqnx.spaces import Layout
from dqnx.spaces.actions import Index
from dqnx.spaces.seats import Seat


def invitation(opponent: Any, layout: Layout) -> Invite:
    """`opponent` is "random", an agent, a run or its folder, a function, or `file.py:name`."""
    if isinstance(opponent, str) and opponent.strip().lower() == "random":
        return random_guests(layout)
    if isinstance(opponent, str) and ":" in opponent and not Path(opponent).exists():
        opponent = usercode.find(opponent)
    if callable(opponent):
        return _function_guests(opponent, layout)
    if not isinstance(getattr(opponent, "agent", opponent), Agent | str | os.PathLike):
        raise InputError(
            f'opponent must be "random", an agent, a run folder or a function, not {opponent!r}.'
        )
    return _agent_guests(as_agent(opponent), layout)


def random_guests(layout: Layout) -> Invite:
    def invite(seed: int, seat: int) -> Guest:
        draws = np.random.default_rng(derive_seed(seed, "guest", seat))

        def move(turn: Turn) -> Index:
            scores = (1 + draws.random(layout.actions.count)) * _allowed(layout, turn)
            return layout.actions.best(scores).tolist()

        return move

    return invite


def with_opening(invite: Invite | None, layout: Layout, moves: int) -> Invite:
    """Greedy players would play one game over and over, so up to `moves` of each seat's first
    moves are random. Without `invite`, the rest are the network's."""

    def opening(seed: int, seat: int) -> Guest:
        chance, own = random_guests(layout)(seed, seat), invite and invite(seed, seat)
        left = [derive_seed(seed, "opening") % moves + 1]

        def move(turn: Turn) -> Index | None:
            left[0] -= 1
            wanted = own(turn) if own else None
            return chance(turn) if left[0] >= 0 else wanted

        return move

    return opening


def _function_guests(function: Callable[..., Any], layout: Layout) -> Invite:
    """It takes an observation, and also `mask` and `player` if it has those parameters."""
    wanted = {"mask", "player"} & inspect.signature(function).parameters.keys()

    def invite(seed: int, number: int) -> Guest:
        seat = Seat(layout, number)

        def move(turn: Turn) -> Index:
            mask = _allowed(layout, turn)[seat.entries].astype(np.int8)
            known = {"mask": mask, "player": seat.seats.names[number]}
            action = function(turn.observation, **{name: known[name] for name in wanted})
            return _checked(layout, seat, turn, action)

        return move

    return invite


def _agent_guests(agent: Agent, layout: Layout) -> Invite:
    def invite(seed: int, number: int) -> Guest:
        seat = Seat(layout, number)
        player = agent.start(seat.seats.names[number] if agent.model.layout.seats else None)
        return lambda turn: _checked(layout, seat, turn, player.act(turn.observation, turn.mask))

    return invite


def _checked(layout: Layout, seat: Seat, turn: Turn, action: Any) -> Index:
    index = seat.index(action)
    if layout.masked and not _allowed(layout, turn)[layout.actions.taken(np.array(index))].all():
        name = seat.seats.names[turn.seat]
        raise InputError(f"The opponent chose {action!r} for {name}, which the mask forbids.")
    return index


def _allowed(layout: Layout, turn: Turn) -> np.ndarray:
    if not layout.masked:
        return np.ones(layout.actions.count, bool)
    return layout.decode(np.frombuffer(turn.frame, layout.word))["mask"] > 0
