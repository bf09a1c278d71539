"""What the wrappers around an env say about it."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from dqnx.errors import InputError

_NORMALIZERS = (gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward)


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the env itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers_of(env.env)


def time_limit_of(env: Any) -> int | None:
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    for layer in layers_of(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            limits.append(layer._max_episode_steps)
    return min(filter(None, limits), default=None)


def running_means(env: Any) -> list[tuple[str, bytes]]:
    """Each wrapper's name and the state of each mean that it, or an attribute of it, holds."""
    means = []
    for wrapper in list(layers_of(env))[:-1]:
        for holder in (wrapper, *(v for v in vars(wrapper).values() if v is not wrapper.env)):
            for name, value in getattr(holder, "__dict__", {}).items():
                if "mean" in str(name).lower() and isinstance(
                    value, np.ndarray | np.number | float
                ):
                    means.append((type(wrapper).__name__, np.asarray(value).tobytes()))
    return means


def refuse_normalizers(env: Any) -> None:
    for layer in layers_of(env):
        if isinstance(layer, _NORMALIZERS) and layer.update_running_mean:
            raise keeps_statistics(type(layer).__name__)


def keeps_statistics(wrapper: str) -> InputError:
    return InputError(
        f"The wrapper {wrapper} keeps running statistics, which differ between copies of the env "
        "and are not saved with the agent. Remove it: dqnx scales observations and rewards by "
        "itself (scale_observations, scale_values)."
    )
