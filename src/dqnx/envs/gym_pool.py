"""Steps envs with Gymnasium's interface, and holds them to it."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from dqnx.envs import chance
from dqnx.envs.base import IDLE, Outcome, Pool
from dqnx.errors import BadValue, InputError, RunError
from dqnx.replay.flags import checked_ending
from dqnx.spaces import Layout
from dqnx.spaces.checks import checked_reward

MOST_NUMBERS = 16  # of an episode's last info
_RESET = "Gymnasium's reset(seed=, options=) returns (observation, info)"
_STEP = "step returns five values: (observation, reward, terminated, truncated, info)"
_OLD_API = f"This env has the old gym API. {_RESET} and its {_STEP}."


def reset_env(env: Any, seed: int) -> tuple[Any, Mapping[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument 'seed'" in str(error) or "argument 'options'" in str(error):
            raise InputError(_OLD_API) from error
        raise
    except SystemExit as error:
        raise exited(error) from error
    if result is None:
        raise InputError(f"This env's reset returned nothing. {_RESET}.")
    if not (isinstance(result, tuple) and len(result) == 2):
        raise InputError(_OLD_API)
    return result[0], _checked_info(result[1])


def exited(error: SystemExit) -> RunError:
    return RunError(f"The env called sys.exit({'' if error.code is None else repr(error.code)}).")


def mask_reader(env: Any) -> Callable[[Mapping[str, Any]], Any]:
    """A function from a step's info to its action mask, or to None."""
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
    else:
        method = getattr(env, "action_masks", lambda: None)
    return lambda info: info["action_mask"] if "action_mask" in _checked_info(info) else method()


def numbers_in(info: Any) -> dict[str, float]:
    """By names that are safe in any table."""
    numbers = (
        (re.sub(r"\W", "_", str(key).lower(), flags=re.ASCII)[:40], float(value))
        for key, value in _checked_info(info).items()
        if isinstance(value, int | float | np.integer | np.floating | np.bool_)
        and math.isfinite(value)
    )
    return dict(itertools.islice(numbers, MOST_NUMBERS))


def close_env(env: Any) -> None:
    getattr(env, "close", lambda: None)()


class GymPool(Pool):
    def __init__(self, envs: list[Any], layout: Layout, owned: bool = True, first_index: int = 0):
        self.envs, self.layout = envs, layout
        self._owned, self._first_index = owned, first_index
        self._masks = [mask_reader(env) for env in envs]
        self.size = len(envs)
        self._final_numbers: dict[int, dict[str, float]] = {}

    def reset(self, index: int, seed: int) -> bytes:
        observation, info = reset_env(self.envs[index], seed)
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
                result = self.envs[index].step(action_of(action))
                try:
                    seen, reward, terminated, truncated, info = result
                except (TypeError, ValueError):
                    raise _wrong_step(len(result) if hasattr(result, "__len__") else 0) from None
                flags = checked_ending(terminated, truncated)
                plain = not masked and type(info) is dict and "action_mask" not in info
                frame = encode(seen) if plain else self._frame(index, seen, info, flags > 0)
                outcomes.append((frame, checked_reward(reward), flags))
                if flags:
                    self._final_numbers[index] = numbers_in(info)
        except BadValue as error:
            raise error.in_env(self._first_index + index) from error
        except ValueError as error:
            # A wrapper on the way has unpacked the result.
            if "(expected 5, got " in str(error):
                raise _wrong_step(int(str(error).rstrip(")").rpartition(" ")[2])) from error
            raise
        except SystemExit as error:
            raise exited(error) from error
        return outcomes

    def final_numbers(self, index: int) -> dict[str, float]:
        return self._final_numbers[index]

    def generator_states(self, index: int) -> bytes:
        return chance.generator_states(self.envs[index])

    def close(self) -> None:
        if self._owned:
            for env in self.envs:
                close_env(env)

    def _frame(self, index: int, observation: Any, info: Any, ended: bool) -> bytes:
        if self.layout.masked:
            mask = self.layout.checked_mask(observation, self._masks[index](info), ended)
            return self.layout.encode(observation, mask)
        if "action_mask" in _checked_info(info):
            raise BadValue("info has an action_mask here, and needs one after every reset too.")
        return self.layout.encode(observation)


def _checked_info(info: Any) -> Any:
    """Whatever has keys will do, such as a row of a DataFrame."""
    if info is None:
        return {}
    if not hasattr(info, "keys"):
        raise InputError(
            f"This env gave {type(info).__name__} as its info, which must be a dict. "
            f"{_RESET}, and its {_STEP}."
        )
    return info


def _wrong_step(count: int) -> InputError:
    if count == 4:
        return InputError(_OLD_API)
    return InputError(f"This env's step returned {count} values. Gymnasium's {_STEP}.")
