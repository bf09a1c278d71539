"""Plays a game at random, to see who is on whose side, and whether a view tells its seat."""

import collections
import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from dqnx.envs.games.rules import Game, Turn
from dqnx.seeds import derive_seed
from dqnx.settings import Settings
from dqnx.spaces.action_spaces import actions_of
from dqnx.spaces.actions import Actions
from dqnx.spaces.seats import masks_of

# Games and moves that are enough once rewards have been seen, and the most moves without any.
GAMES, MOVES, MOST_MOVES = 40, 2000, 20_000
TEAM_CORRELATION, RIVAL_CORRELATION = 0.7, -0.3
ENOUGH_REPEATS = 20


@dataclasses.dataclass(frozen=True)
class Survey:
    players: str
    seat_shows: bool  # Views have often come again, and never to another seat.


def random_action(actions: Actions, turn: Turn, draws: np.random.Generator) -> Any:
    scores = 1 + draws.random(actions.count)
    for mask in masks_of(turn.observation, turn.mask):
        scores *= actions.allowed(mask)
    return actions.action(actions.best(scores).tolist())


def survey(game: Game) -> Survey:
    actions = [actions_of(space, Settings()) for _, space in game.spaces]
    draws, returns, moves = np.random.default_rng(0), [], 0
    seen_by: dict[bytes, list[int]] = collections.defaultdict(list)
    for number in itertools.count():
        turns, total, length = game.reset(derive_seed("survey", number)), np.zeros(len(actions)), 0
        while length < MOVES // 4:
            movers = [turn for turn in turns if not turn.flags]
            for turn in turns:
                total[turn.seat] += turn.reward
            for turn in movers:
                seen_by[_fingerprint(turn.observation)].append(turn.seat)
            if not movers:
                break
            turns = game.step({t.seat: random_action(actions[t.seat], t, draws) for t in movers})
            length += 1
        returns.append(total)
        moves += length or 1
        enough = len(returns) >= GAMES or moves >= MOVES
        if moves >= MOST_MOVES or (enough and np.any(returns)):
            break
    repeats = sum(len(seats) - 1 for seats in seen_by.values())
    apart = all(len(set(seats)) == 1 for seats in seen_by.values())
    return Survey(_relation(np.array(returns)), apart and repeats >= ENOUGH_REPEATS)


def _relation(returns: np.ndarray) -> str:
    """Of each seat's return in each game."""
    if returns.shape[1] == 1 or not returns.any():
        return "independent"
    if np.allclose(returns, returns[:, :1]):
        return "team"
    if np.allclose(returns.sum(1), returns[0].sum()):
        return "rivals"
    varying = returns[:, returns.std(0) > 0]
    least = np.corrcoef(varying.T).min() if varying.shape[1] > 1 else 0
    if least > TEAM_CORRELATION and varying.shape == returns.shape:
        return "team"
    return "rivals" if least < RIVAL_CORRELATION else "independent"


def _fingerprint(observation: Any) -> bytes:
    return b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(observation))
