"""Envs written in JAX, which train with no Python between their steps."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dqnx.envs import goals
from dqnx.envs.base import Outcome, Pool, Source
from dqnx.errors import BadValue
from dqnx.replay.flags import ENDED, HANDED_OVER, TERMINAL
from dqnx.replay.hindsight import Goals
from dqnx.settings import Settings, Task
from dqnx.spaces import Layout, Part, checks
from dqnx.spaces.layout import values_of
from dqnx.xla.keys import ENV, stream_key
from dqnx.xla.runtime import prepare_jax, tuned_jit

# What is wrong with a step (0: nothing), then the entry and its value. Compiled code cannot raise.
Fault = Float[Array, " 3"]
_BAD_REWARD, _EMPTY_MASK, _BAD_PART = 1, 2, 3


class CompiledEnv(abc.ABC):
    """One env as pure functions. `state` is any tree of arrays; the spaces are Gymnasium's."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Any, Any]:
        """(state, observation)"""

    @abc.abstractmethod
    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Any, Any, Any, Any]:
        """(state, observation, reward, terminated, truncated). It need not reset."""

    def action_mask(self, state: Any) -> Array | None:
        """One flag for each action, or None if all are always allowed."""
        return None

    def hands_over(self, before: Any, after: Any) -> Any:
        """In a zero-sum game for two: whether the step has made it the opponent's turn."""
        return False


def _key(seed: Any) -> Array:
    return stream_key(seed, ENV, 0)


class Framed:
    """A compiled env in the learner's terms: frames, action indices and flags."""

    def __init__(self, env: CompiledEnv, layout: Layout):
        self.env, self.layout = env, layout
        key = jax.eval_shape(_key, 0)
        first = jax.eval_shape(env.reset, key)[0]
        self.idle = np.zeros(layout.actions.index_shape, np.int32)
        self._types = jax.eval_shape(
            lambda state, key: env.step(state, self._action(self.idle), key)[0], first, key
        )

    def reset(self, key: Array) -> tuple[Any, Array, Fault]:
        state, observation = self.env.reset(key)
        return self._typed(state), *self._frame(state, observation, ended=False)

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array, Array, Fault]:
        before = state
        state, seen, reward, terminated, truncated = self.env.step(state, self._action(action), key)
        flags = jnp.where(terminated, TERMINAL | ENDED, jnp.where(truncated, ENDED, 0))
        (frame, fault), reward = self._frame(state, seen, flags > 0), jnp.float32(reward)
        fault = _unless(jnp.abs(reward) < checks.MAX_REWARD, fault, _BAD_REWARD, 0, reward)
        flags |= HANDED_OVER * self.env.hands_over(before, state)
        return self._typed(state), frame, reward, flags, fault

    def complaint(self, fault: Any) -> BadValue:
        """The error that a Python env would have got."""
        kind, entry, value = np.asarray(fault).tolist()
        if kind >= _BAD_PART:
            return checks.complaint(self.layout.parts[int(kind) - _BAD_PART], int(entry), value)
        return checks.reward_complaint(value) if kind == _BAD_REWARD else checks.mask_complaint()

    def _action(self, index: Any) -> Any:
        return self.layout.actions.actions(index, jnp)

    def _typed(self, state: Any) -> Any:
        """A loop's state must keep its types, and `reset` often gives plain Python numbers."""
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, self._types)

    def _frame(self, state: Any, observation: Any, ended: Any) -> tuple[Array, Fault]:
        mask, fault = self.env.action_mask(state), jnp.zeros(3)
        allowed = self.layout.allowed(observation, mask, (), jnp)
        if allowed is not None:
            stuck = self.layout.actions.stuck(allowed, jnp)
            fault = _unless(~stuck.any() | ended, fault, _EMPTY_MASK, 0, 0)
            allowed |= stuck
        for number, part in enumerate(self.layout.parts):
            values = values_of(observation, part, (), jnp)
            if (flawed := checks.flaws(values, part)) is not None:
                entry = jnp.where(flawed, jnp.arange(part.size), part.size).min()
                fault = _unless(entry == part.size, fault, _BAD_PART + number, entry, values[entry])
        return self.layout.rows(observation, allowed, (), jnp), fault


def _unless(sound: Array, fault: Fault, *found: Any) -> Fault:
    return jnp.where(sound, fault, jnp.array(found, jnp.float32))


class CompiledPool(Pool):
    """Steps compiled envs from Python, all in one call: for evaluation."""

    def __init__(self, framed: Framed, size: int):
        self.size, self._framed = size, framed

        def start(seed: Array) -> tuple[Any, Any]:
            key, reset_key = jax.random.split(_key(seed))
            state, *outcome = framed.reset(reset_key)
            return (state, key), outcome

        def reset(states: Any, index: Array, seed: Array) -> tuple[Any, Any]:
            state, outcome = start(seed)
            return jax.tree.map(lambda all_, one: all_.at[index].set(one), states, state), outcome

        def step(state: Any, action: Array) -> tuple[Any, Any]:
            key, step_key = jax.random.split(state[1])
            new, *outcome = framed.step(state[0], action, step_key)
            return (new, key), outcome

        self._reset = jax.jit(reset, donate_argnums=0)
        self._step = tuned_jit(jax.vmap(step), donate_argnums=0)
        self._states = jax.jit(jax.vmap(start))(np.zeros(size, np.int32))[0]

    def reset(self, index: int, seed: int) -> bytes:
        self._states, (frame, fault) = self._reset(self._states, index, seed)
        if np.asarray(fault)[0]:
            raise self._framed.complaint(fault).in_env(index, ", after a reset")
        return np.asarray(frame).tobytes()

    def step(self, actions: Sequence[Any]) -> list[Outcome]:
        idle = self._framed.idle.tolist()
        indices = np.array([action or idle for action in actions], np.int32)
        self._states, outcome = self._step(self._states, indices)
        frames, rewards, flags, faults = map(np.asarray, outcome)
        for index in np.flatnonzero(faults[:, 0]).tolist():
            if actions[index] is not None:
                raise self._framed.complaint(faults[index]).in_env(index)
        return list(
            zip(map(np.ndarray.tobytes, frames), rewards.tolist(), flags.tolist(), strict=True)
        )


class CompiledGame(gymnasium.Env):
    """One compiled env behind Gymnasium's interface."""

    def __init__(self, env: CompiledEnv):
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._reset = jax.jit(lambda seed: env.reset(_key(seed)))
        self._step = jax.jit(lambda state, a, seed: env.step(state, a, _key(seed)))
        self._mask = jax.jit(env.action_mask)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._state, observation = self._reset(self._seed())
        return self._host(observation), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._state, seen, reward, ended, cut = self._step(self._state, action, self._seed())
        return self._host(seen), float(reward), bool(ended), bool(cut), self._info()

    def _seed(self) -> int:
        return int(self.np_random.integers(1 << 31))

    def _host(self, observation: Any) -> Any:
        return jax.tree.map(lambda leaf: np.array(leaf)[()], observation)

    def _info(self) -> dict[str, Any]:
        mask = self._mask(self._state)
        return {} if mask is None else {"action_mask": np.asarray(mask, np.int8)}


class CompiledSource(Source):
    widest_evaluation = 50

    def __init__(self, name: str, env: CompiledEnv, public: bool):
        prepare_jax()
        self.name, self.env, self.public = name, env, public
        self.observation_space, self.action_space = env.observation_space, env.action_space
        mask = jax.eval_shape(lambda: env.action_mask(env.reset(_key(0))[0]))
        self.masked, self.first_mask, self.has_goals = mask is not None, mask, goals.has_goals(env)
        self.first_observation = jax.device_get(jax.jit(lambda: env.reset(_key(0))[1])())

    def task(self, parts: tuple[Part, ...]) -> Task:
        task = super().task(parts)
        return dataclasses.replace(task, kind="compiled_grid") if task.kind == "grid" else task

    def pool(self, layout: Layout, s: Settings, size: int) -> Pool:
        return CompiledPool(Framed(self.env, layout), size)

    def goals(self, layout: Layout) -> Goals:
        return goals.compiled_goals(self.env, layout)

    def single(self, s: Settings, render_mode: str | None) -> gymnasium.Env:
        return CompiledGame(self.env)
