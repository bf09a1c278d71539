"""A way to stop XLA from fusing a computation into whatever uses its result."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def computed_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """A barrier does not stop fusion on a CPU. A branch that XLA cannot see through does."""

    def never(*arguments: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))

    return jax.lax.cond(jax.lax.optimization_barrier(jnp.array(True)), function, never, *arguments)
