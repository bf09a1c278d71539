"""gymnax's and pgx's envs as `CompiledEnv`s."""

from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from dqnx.envs.compiled import CompiledEnv
from dqnx.envs.games.pgx_games import PgxGame
from dqnx.errors import InputError, import_extra, nearest


class Gymnax(CompiledEnv):
    """Keyword arguments set the env's parameters, or else go to its constructor."""

    def __init__(self, name: str, **kwargs: Any):
        gymnax = import_extra("gymnax", "gymnax", f"gymnax/{name}")
        _check_name("gymnax", name, gymnax.registered_envs)
        parameters = vars(gymnax.make(name)[1])
        self.env, params = gymnax.make(name, **{k: kwargs[k] for k in kwargs.keys() - parameters})
        self.params = params.replace(**{k: kwargs[k] for k in kwargs.keys() & parameters})
        convert = gymnax.environments.spaces.gymnax_space_to_gym_space
        self.observation_space = convert(self.env.observation_space(self.params))
        self.action_space = convert(self.env.action_space(self.params))

    def reset(self, key: Array) -> tuple[Any, Any]:
        observation, state = self.env.reset(key, self.params)
        return state, observation

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Any, Any, Any, Any]:
        _, state, reward, terminated, truncated, info = self.env.step(
            key, state, action, self.params
        )
        return state, info["final_observation"], reward, terminated, truncated


def from_pgx(name: str, **kwargs: Any) -> Any:
    pgx = import_extra("pgx", "pgx", f"pgx/{name}")
    _check_name("pgx", name, pgx.available_envs())
    env = type(pgx.make(name))(**kwargs) if kwargs else pgx.make(name)
    if env.num_players > 2:
        raise InputError(
            f"pgx/{name} has {env.num_players} players, and dqnx takes pgx's with 1 or 2."
        )
    return PgxGame(env) if env.num_players == 2 else Pgx(name, env)


class Pgx(CompiledEnv):
    def __init__(self, name: str, env: Any):
        self.env = env
        self.observation_space = spaces.Box(0, 1, self.env.observation_shape, np.bool_)  # type: ignore[arg-type]
        self.action_space = spaces.Discrete(self.env.num_actions)
        # MinAtar allows every action, and its agents should play the original with no mask.
        self.masked = not name.startswith("minatar")

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self.env.init(key)
        return state, state.observation

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Any, Any, Any, Any]:
        state = self.env.step(state, action, key)
        return state, state.observation, state.rewards[0], state.terminated, state.truncated

    def action_mask(self, state: Any) -> Array | None:
        return state.legal_action_mask if self.masked else None


def _check_name(library: str, name: str, known: Any) -> None:
    if name not in known:
        raise InputError(f"{library} has no env {name!r}.{nearest(name, known)}")


ADAPTERS: dict[str, Any] = {"gymnax": Gymnax, "pgx": from_pgx}
