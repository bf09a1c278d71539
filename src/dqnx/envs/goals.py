"""Lets the learner ask a goal env what other goals would have paid."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from dqnx.envs.wrappers import layers_of
from dqnx.errors import InputError
from dqnx.replay.hindsight import Goals
from dqnx.spaces import Layout, Part

KEYS = ("achieved_goal", "desired_goal")
TRIED_GOALS = 6

Method = Callable[[Any, Any, Any], Any]


def method_of(env: Any, name: str) -> Method | None:
    return next((getattr(layer, name) for layer in layers_of(env) if hasattr(layer, name)), None)


def has_goals(env: Any) -> bool:
    space = env.observation_space
    keyed = isinstance(space, spaces.Dict) and all(key in space.spaces for key in KEYS)
    return keyed and method_of(env, "compute_reward") is not None


def goal_parts(parts: tuple[Part, ...]) -> list[Part] | None:
    """The achieved and the desired goal, if one can be copied over the other."""
    found = [part for key in KEYS for part in parts if part.path == (key,) and not part.spatial]
    alike = len(found) == 2 and len({(p.role, p.shape, p.starts, p.sizes) for p in found}) == 1
    return found if alike else None


def compiled_goals(env: Any, layout: Layout) -> Goals:
    """For an env in JAX, whose methods take one pair of goals."""
    part = _checked_parts(env, layout)[0]

    def judge(achieved: Any, desired: Any) -> tuple[Any, Any]:
        pair = (_values(words, part, jnp) for words in (achieved, desired))
        return _judged(env, lambda method: jax.vmap(lambda a, d: method(a, d, {})), *pair)

    return _goals(env, layout, judge)


def python_goals(env: Any, layout: Layout) -> Goals:
    """The learner calls back into `env`, which is stepped once here and never again."""
    part = _checked_parts(env, layout)[0]
    seen = [env.reset(seed=seed)[0] for seed in range(TRIED_GOALS // 2)]
    # Replay keeps no infos. Any one will do: its effect cancels between the old goal and the new.
    first_action = layout.actions.action(np.zeros(layout.actions.index_shape, int).tolist())
    info = env.step(first_action)[-1]
    goals = np.array([observation[key] for observation in seen for key in KEYS])
    tried = np.concatenate([goals, goals]), np.concatenate([goals, goals[::-1]])
    batched = functools.cache(lambda method: _for_batches(method, info, *tried))
    _judged(env, batched, *tried)

    def on_host(*words: Any) -> tuple[np.ndarray, np.ndarray]:
        return _judged(env, batched, *(_values(np.asarray(each), part, np) for each in words))

    def judge(achieved: Any, desired: Any) -> tuple[Any, Any]:
        results = (jax.ShapeDtypeStruct((len(achieved),), kind) for kind in (np.float32, bool))
        return jax.pure_callback(on_host, tuple(results), achieved, desired)

    return _goals(env, layout, judge)


def _checked_parts(env: Any, layout: Layout) -> list[Part]:
    if not has_goals(env):
        raise InputError(
            "hindsight needs an env with compute_reward, whose observation is a Dict with "
            "achieved_goal and desired_goal."
        )
    if not (parts := goal_parts(layout.parts)):
        raise InputError(
            "hindsight needs achieved_goal and desired_goal to have one shape, and to be read "
            "alike, as numbers or as symbols. See read_as."
        )
    return parts


def _goals(env: Any, layout: Layout, judge: Any) -> Goals:
    achieved, desired = map(layout.words_of, _checked_parts(env, layout))
    return Goals(achieved, desired, judge, method_of(env, "compute_terminated") is not None)


def _judged(env: Any, batched: Callable[..., Any], achieved: Any, desired: Any) -> tuple[Any, Any]:
    def asked(method: Method | None, achieved: Any) -> Any:
        return batched(method)(achieved, desired).reshape(len(desired))

    pays, ends = method_of(env, "compute_reward"), method_of(env, "compute_terminated")
    reward = asked(pays, achieved)
    ended = asked(ends, achieved) if ends else reward >= asked(pays, desired)
    return reward.astype(np.float32), ended.astype(bool)


def _values(words: Any, part: Part, xp: Any) -> Any:
    """Goals as the env gave them."""
    stored = (np.ascontiguousarray(words) if xp is np else words).view(part.stored_dtype)
    terms = stored.reshape(len(stored), *part.shape, -1)
    return terms.sum(-1, np.float64).astype(part.dtype) if xp is np else terms.sum(-1)


def _for_batches(method: Method, info: Any, achieved: Any, desired: Any) -> Callable[..., Any]:
    """Gymnasium asks for methods that take batches, and many take only one pair, or silently
    give one answer for all. So a batch is used only if it agrees with single pairs."""

    def one_by_one(achieved: Any, desired: Any) -> np.ndarray:
        return np.array([method(a, d, info) for a, d in zip(achieved, desired, strict=True)])

    def at_once(achieved: Any, desired: Any) -> np.ndarray:
        answers = np.asarray(method(achieved, desired, info))
        return np.broadcast_to(answers.ravel(), len(achieved))

    try:
        expected = one_by_one(achieved, desired).reshape(len(achieved))
    except Exception as error:
        raise InputError(
            f"The env's {method.__name__}(achieved_goal, desired_goal, info) must give one value, "
            f"and failed: {type(error).__name__}: {error}. Mend it, or give hindsight=False."
        ) from error
    try:
        agrees = np.allclose(at_once(achieved, desired), expected)
    except Exception:
        agrees = False
    return at_once if agrees else one_by_one
