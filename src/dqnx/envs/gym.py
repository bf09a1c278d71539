"""Any env with Gymnasium's interface, stepped from Python."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from dqnx.envs.base import IDLE, Outcome, Pool, Source
from dqnx.envs.workers import WorkerPool
from dqnx.errors import BadValue, InputError, NotFinite
from dqnx.flags import ending
from dqnx.settings import Settings
from dqnx.spaces import Layout

_OLD_API = (
    "This env has the old gym API. Gymnasium's reset(seed=, options=) returns (observation, info) "
    "and its step returns five values: (observation, reward, terminated, truncated, info)."
)
MAX_REWARD = 1e15


def checked_reward(reward: Any) -> float:
    if type(reward) is float and -MAX_REWARD < reward < MAX_REWARD:
        return reward
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError) as error:
        raise BadValue(f"The reward is {reward!r}, not a number.") from error
    if not -MAX_REWARD < value < MAX_REWARD:
        what = "NaN" if math.isnan(value) else "infinite" if math.isinf(value) else "beyond 1e15"
        raise NotFinite(f"The reward is {what}.")
    return value


def checked_mask(layout: Layout, mask: Any, ended: bool) -> np.ndarray:
    """Nothing is chosen after an ending, so there the mask may be empty or missing."""
    allowed = None if mask is None else layout.actions.allowed(mask)
    if allowed is not None and allowed.any():
        return allowed
    if not ended:
        problem = "is missing" if mask is None else "allows no action"
        raise BadValue(f"The action mask {problem}, and the episode has not ended.")
    return np.ones(layout.actions.count, bool)


def mask_reader(env: Any) -> Callable[[dict], Any]:
    """A function from a step's info to its action mask, or to None."""
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
    else:
        method = getattr(env, "action_masks", lambda: None)
    return lambda info: info["action_mask"] if "action_mask" in (info or ()) else method()


def close_env(env: Any) -> None:
    getattr(env, "close", lambda: None)()


class GymPool(Pool):
    def __init__(self, envs: list[Any], layout: Layout, owned: bool = True, first_index: int = 0):
        self.envs, self.layout, self.size = envs, layout, len(envs)
        self._owned, self._first_index = owned, first_index
        self._masks = [mask_reader(env) for env in envs]

    def reset(self, index: int, seed: int) -> bytes:
        observation, info = self.envs[index].reset(seed=seed)
        try:
            return self._frame(index, observation, info, False)
        except BadValue as error:
            raise error.in_env(self._first_index + index, ", after a reset") from error

    def step(self, actions: Sequence[int | None]) -> list[Outcome]:
        outcomes, action_of = [], self.layout.actions.action
        masked, encode = self.layout.masked, self.layout.encode
        try:
            for index, action in enumerate(actions):
                if action is None:
                    outcomes.append(IDLE)
                    continue
                seen, reward, terminated, truncated, info = self.envs[index].step(action_of(action))
                flags = ending(terminated, truncated)
                frame = (
                    self._frame(index, seen, info, flags > 0) if info or masked else encode(seen)
                )
                outcomes.append((frame, checked_reward(reward), flags))
        except BadValue as error:
            raise error.in_env(self._first_index + index) from error
        except ValueError as error:
            # The same words come from here and from any wrapper on the way.
            if "expected 5, got 4" in str(error):
                raise InputError(_OLD_API) from error
            raise
        return outcomes

    def close(self) -> None:
        for env in self.envs if self._owned else ():
            close_env(env)

    def _frame(self, index: int, observation: Any, info: Any, ended: bool) -> bytes:
        if self.layout.masked:
            mask = checked_mask(self.layout, self._masks[index](info), ended)
            return self.layout.encode(observation, mask)
        if info and "action_mask" in info:
            raise BadValue("info has an action_mask here, and needs one after every reset too.")
        return self.layout.encode(observation)


class GymSource(Source):
    """`first` is an env that is already open. Without `make`, it is the only one."""

    def __init__(self, name: str, first: Any, make: Callable[..., Any] | None, public: bool):
        self.name, self.public, self._make, self._spare = name, public, make, [first]
        self.one_copy = make is None
        self.replayable = self.takes_workers = not self.one_copy
        self.evaluation_width = 1 if self.one_copy else Source.evaluation_width
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.time_limit = getattr(getattr(first, "spec", None), "max_episode_steps", None)
        self._opened: set[int] = set()
        try:
            self._probe(first)
        except BaseException:
            self.close()
            raise

    def pool(self, layout: Layout, s: Settings, size: int) -> Pool:
        if self._make is None:
            return GymPool(self._spare, layout, owned=False)
        make = self._make
        if s.workers:

            def share(first: int, count: int) -> Pool:
                return GymPool([make() for _ in range(count)], layout, first_index=first)

            return WorkerPool(share, size, min(s.workers, size))
        envs = [self._spare.pop() if self._spare else make() for _ in range(size)]
        identities = {id(getattr(env, "unwrapped", env)) for env in envs}
        if len(identities) < size or identities & self._opened:
            raise InputError(
                f"{self.name} returned the same env twice. Return a new one each time, "
                "or pass the one instance itself."
            )
        self._opened |= identities
        return GymPool(envs, layout)

    def single(self, s: Settings, render_mode: str | None) -> gymnasium.Env:
        if self._make is None:
            return self._spare[0]
        if render_mode is None:
            return self._spare.pop() if self._spare else self._make()
        try:
            return self._make(render_mode=render_mode)
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            return self._make()  # it may set its mode by itself

    def close(self) -> None:
        while self._spare and not self.one_copy:
            close_env(self._spare.pop())

    def _probe(self, env: Any) -> None:
        """Resets once, to see whether there are masks and whether the spaces tell the truth."""
        layout = self.layout(Settings())
        try:
            result = env.reset(seed=0)
        except TypeError as error:
            if "unexpected keyword" in str(error):
                raise InputError(_OLD_API) from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError(_OLD_API)
        self.masked = mask_reader(env)(result[1]) is not None
        with contextlib.suppress(NotFinite):  # a fault of the run, which names its step
            layout.encode(result[0])
