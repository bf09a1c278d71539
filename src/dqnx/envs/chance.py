"""The random generators that a Python env may draw from."""

import contextlib
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from dqnx.envs.wrappers import layers_of

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def generator_states(env: Any) -> bytes:
    """Changes whenever the env draws from a generator in plain sight: a global one, or one among
    its attributes or in its module."""
    names: list[Any] = []
    for layer in layers_of(env):
        names += getattr(layer, "__dict__", {}).values()
        names += getattr(layer.step, "__globals__", {}).values()
    own = [value for value in names if isinstance(value, GENERATORS)]
    states = [g.getstate() if isinstance(g, random.Random) else _numpy_state(g) for g in own]
    return pickle.dumps([*_global_states(), *states])


def draws_at_reset(env: Any) -> bool:
    """Whether a seed decides something, even if no observation shows it."""
    env.reset(seed=0)
    own = getattr(getattr(env, "unwrapped", env), "_np_random", None)
    return isinstance(own, np.random.Generator) and _numpy_state(own) != _numpy_state(
        np.random.default_rng(0)
    )


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """What is drawn from the global generators inside the block leaves no mark on them."""
    python_state, numpy_state = _global_states()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


def _global_states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state(legacy=False)


def _numpy_state(generator: Any) -> Any:
    modern = isinstance(generator, np.random.Generator)
    return generator.bit_generator.state if modern else generator.get_state(legacy=False)
