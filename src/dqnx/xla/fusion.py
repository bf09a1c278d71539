"""Ways to steer what XLA fuses. Each cures one kind of device, and leaves the others alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def computed_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """A barrier does not stop fusion on a CPU. A branch that XLA cannot see through does."""
    if not on_cpu():
        return function(*arguments)

    def never(*arguments: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))

    return jax.lax.cond(jax.lax.optimization_barrier(jnp.array(True)), function, never, *arguments)


def one_copy_of(values: Any) -> Any:
    """For values that are compared with their own maximum. On a GPU, XLA may compute them once
    for each use and round the copies differently."""
    return values if on_cpu() else jax.lax.optimization_barrier(values)
