"""The two sums that every head's target and loss are made of."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def backup(reward: ArrayLike, discount: ArrayLike, next_value: ArrayLike) -> Array:
    """The target is a label: no gradient flows through it."""
    return jax.lax.stop_gradient(jnp.asarray(reward) + jnp.asarray(discount) * next_value)


def td_error(target: ArrayLike, q: ArrayLike) -> Array:
    """δ: how far the prediction is below its target."""
    return jnp.asarray(target) - jnp.asarray(q)
