"""Turns whatever the user gave as an env into a `Source`."""

import functools
import importlib.util
import re
from typing import Any

import gymnasium

from dqnx import usercode
from dqnx.envs.adapters import ADAPTERS
from dqnx.envs.base import Source
from dqnx.envs.compiled import CompiledEnv, CompiledSource
from dqnx.envs.games.rules import Game, rules_of
from dqnx.envs.games.source import GameSource
from dqnx.envs.gym import GymSource
from dqnx.errors import InputError, import_extra, missing_extra, nearest
from dqnx.settings.env_kwargs import check_present
from dqnx.xla.runtime import prepare_jax

Wrappers = tuple[Any, ...]

_ATARI_ID = re.compile(r"ALE/.*|.*NoFrameskip.*")
_RETIRED_ATARI_ID = re.compile(r"(\w+)Deterministic-v[04]")
_VERSIONED = re.compile(r".*-v\d+")


def is_public_id(name: str) -> bool:
    """Whether opening `name` imports nothing that the name itself picks."""
    return ":" not in name


def open_source(env: Any, env_kwargs: dict[str, Any], wrappers: Any = None) -> Source:
    prepare_jax()
    check_present(env_kwargs)
    found = usercode.find_wrappers(wrappers)
    source = _open(env, env_kwargs, found)
    source.given, source.wrappers = env, found
    return source


def _open(env: Any, env_kwargs: dict[str, Any], wrappers: Wrappers) -> Source:
    name = usercode.describe(env)
    if isinstance(env, str):
        where, _, last = env.rpartition(":")
        if not where:
            return _from_id(env, env_kwargs, wrappers)
        if _VERSIONED.fullmatch(last):  # Gymnasium's form for a module that registers the id
            usercode.import_module(where)
            source = _from_id(last, env_kwargs, wrappers)
            source.name, source.public = env, False
            return source
        env = usercode.find(env)
    if is_env(env):
        if env_kwargs:
            raise InputError("env_kwargs cannot reach an env that is already made.")
        return _from_instance(name, _wrapped(lambda: env, wrappers), None, public=False)
    if not callable(env):
        raise InputError(
            f"An env is an id, a function that makes one, or an instance; {env!r} is none of these."
        )
    return _from_function(name, functools.partial(env, **env_kwargs), wrappers, public=False)


def _wrapped(make: Any, wrappers: Wrappers, /, **kwargs: Any) -> Any:
    env = make(**kwargs)
    if wrappers and isinstance(env, CompiledEnv | Game):
        raise InputError("An env in JAX takes no wrappers. Write them into a CompiledEnv.")
    for wrapper in wrappers:
        try:
            env = wrapper(env)
        except (TypeError, AssertionError, ValueError) as error:
            raise InputError(
                f"The wrapper {usercode.describe(wrapper)} failed: {error}. "
                'Its arguments go after its name, as in "module:Wrapper(size=5)".'
            ) from error
    return env


def _from_id(name: str, env_kwargs: dict[str, Any], wrappers: Wrappers) -> Source:
    library, _, game = name.partition("/")
    if library in ADAPTERS:
        adapt = functools.partial(ADAPTERS[library], game, **env_kwargs)
        return _from_function(name, adapt, wrappers, public=True)
    if _ATARI_ID.fullmatch(name):
        import_extra("ale_py", "atari", name)
    elif name not in gymnasium.registry and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")
    versions = [spec for spec in gymnasium.registry.values() if spec.id.startswith(f"{name}-v")]
    spec = gymnasium.registry.get(name) or max(versions, key=lambda s: s.version or 0, default=None)
    if spec is None and (retired := _RETIRED_ATARI_ID.fullmatch(name)):
        raise _atari_ids(retired[1])
    if spec is None:
        raise InputError(
            f"There is no env {name!r}.{nearest(name, gymnasium.registry)} "
            f"If a package registers it, name the env as package:{name} (with --env, for a run "
            "that is already trained). An env of your own is named as file.py:name."
        )
    if spec.entry_point == "ale_py.env:AtariEnv":
        if not _ATARI_ID.fullmatch(name):
            raise _atari_ids(name.partition("-")[0].removesuffix("Deterministic"))
        if wrappers:
            raise InputError("Atari has its own preprocessing. To wrap a game, give a function.")
        from dqnx.envs.atari import AtariSource

        return AtariSource(spec, env_kwargs)
    # The spec, unlike the id, also works in a process where it was never registered.
    make = functools.partial(_make_registered, spec, **env_kwargs)
    return _from_function(spec.id, make, wrappers, public=True)


def _atari_ids(game: str) -> InputError:
    return InputError(f"Use ALE/{game}-v5 (sticky actions) or {game}NoFrameskip-v4 (none).")


def _make_registered(spec: Any, **kwargs: Any) -> gymnasium.Env:
    if spec.id not in gymnasium.registry and isinstance(spec.entry_point, str):
        # In a worker. Its package may register it, and would warn if it found it there.
        importlib.import_module(spec.entry_point.partition(":")[0])
    gymnasium.registry.setdefault(spec.id, spec)
    # dqnx checks every step itself, with messages that name the cause.
    return gymnasium.make(spec.id, **{"disable_env_checker": True} | kwargs)


def _from_function(name: str, make: Any, wrappers: Wrappers, public: bool) -> Source:
    make = functools.partial(_wrapped, make, wrappers)
    try:
        env = make()
    except InputError:
        raise
    except gymnasium.error.DependencyNotInstalled as error:
        if "box2d" in str(error).lower():
            raise missing_extra(name, "box2d") from error
        raise InputError(f"Cannot make {name}: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot make {name}: {type(error).__name__}: {error}") from error
    if not is_env(env):
        raise InputError(
            f"{name} gave {env!r}. An env has reset, step, observation_space and action_space."
        )
    return _from_instance(name, env, make, public)


def _from_instance(name: str, env: Any, make: Any, public: bool) -> Source:
    # Stable-Baselines3's VecEnv has the second mark.
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(type(env), "step_wait"):
        raise InputError(
            f"{type(env).__name__} is a vector of envs, and dqnx makes its own. "
            "Give one env, or a function that makes one, and set num_envs."
        )
    if rules_of(env):
        return GameSource(name, env, make, public)
    if isinstance(env, CompiledEnv):
        return CompiledSource(name, env, public)
    return GymSource(name, env, make, public)


def is_env(thing: Any) -> bool:
    needed = ("reset", "step", "observation_space", "action_space")
    usual = not isinstance(thing, type) and all(hasattr(thing, name) for name in needed)
    return usual or isinstance(thing, Game)
