"""pgx's two-player games: inside the compiled loop for self-play, and stepped from Python for all
else. The first seat is whoever moves first."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from dqnx.envs.compiled import CompiledEnv
from dqnx.envs.games.rules import Game, Turn
from dqnx.replay.flags import ending
from dqnx.xla.keys import ENV, stream_key

# What the opponent can win from their view says nothing of what this player's cards can.
HIDDEN_INFORMATION = ("kuhn_poker", "leduc_holdem")


class PgxGame(Game):
    names = ("player_0", "player_1")

    def __init__(self, env: Any):
        self.env = env
        view = jax.eval_shape(lambda: env.init(jax.random.key(0)).observation)
        low, high = (0, 1) if view.dtype == bool else (-np.inf, np.inf)
        seen = spaces.Box(low, high, view.shape, view.dtype)
        self.spaces = [(seen, spaces.Discrete(env.num_actions))] * 2
        self._reset, self._step = _compiled(_Same(env))

    @property
    def in_the_open(self) -> bool:
        return self.env.id not in HIDDEN_INFORMATION

    def reset(self, seed: int) -> list[Turn]:
        self._seed, self._moves, self._owed = seed, 0, np.zeros(2)
        self._state, shown = self._reset(seed)
        self._first = int(np.asarray(shown[0])[0])
        return self._turns(*shown)

    def step(self, actions: dict[int, Any]) -> list[Turn]:
        self._moves += 1
        packet = np.array([self._seed, self._moves, *actions.values()], np.int32)
        self._state, shown = self._step(self._state, packet)
        return self._turns(*shown)

    def _turns(self, numbers: Array, views: Array) -> list[Turn]:
        (mover, ended, cut, *rewards), mask = (
            np.asarray(numbers)[:5].tolist(),
            np.asarray(numbers)[5:],
        )
        flags, turns = ending(ended, cut), []
        self._owed += rewards
        for player in (0, 1) if flags else (int(mover),):
            seat, reward = player ^ self._first, float(self._owed[player])
            turns.append(Turn(seat, np.asarray(views)[player], mask > 0, reward, flags))
            self._owed[player] = 0
        return turns


class SelfPlay(CompiledEnv):
    """Each step shows the next mover's view, and pays whoever has just moved."""

    def __init__(self, game: PgxGame):
        self.env, (self.observation_space, self.action_space) = game.env, game.spaces[0]

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self.env.init(key)
        return state, state.observation

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Any, Any, Any, Any]:
        after = self.env.step(state, action, key)
        reward = after.rewards[state.current_player]
        return after, after.observation, reward, after.terminated, after.truncated

    def action_mask(self, state: Any) -> Array:
        return state.legal_action_mask

    def hands_over(self, before: Any, after: Any) -> Array:
        return before.current_player != after.current_player


class _Same:
    """Copies of one game share their compiled code."""

    def __init__(self, env: Any):
        self.env, self._key = env, (type(env), repr(jax.tree.map(_settings_of, vars(env))))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: Any) -> bool:
        return self._key == other._key


def _settings_of(member: Any) -> Any:
    return getattr(member, "__dict__", member)


@functools.lru_cache(maxsize=8)
def _compiled(same: _Same) -> tuple[Any, Any]:
    env = same.env

    def shown(state: Any) -> tuple[Any, tuple[Array, Array]]:
        facts = jnp.stack([state.current_player, state.terminated, state.truncated])
        numbers = jnp.concatenate([facts, state.rewards, state.legal_action_mask], dtype="f4")
        return state, (
            numbers,
            jnp.stack([env.observe(state.replace(current_player=p)) for p in (0, 1)]),
        )

    def step(state: Any, packet: Array) -> Any:
        return shown(env.step(state, packet[2], stream_key(packet[0], ENV, packet[1])))

    return jax.jit(lambda seed: shown(env.init(stream_key(seed, ENV, 0)))), jax.jit(step)
