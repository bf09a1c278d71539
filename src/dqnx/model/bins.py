"""Lets the bins of a continuous action learn from each other.

The output layer gives the coefficients of polynomials over each dimension's bins, and the higher
orders count for less. Any values can still be learned, but a slope and a peak come first, from
every step. So many bins cost little more than three.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dqnx.spaces import Actions


def smoothed(
    columns: Float[Array, "*inputs actions outputs"], actions: Actions, decay: float
) -> Float[Array, "*inputs actions outputs"]:
    """It is linear, so it is done to the output layer's weights and not to each output."""
    xp = np if isinstance(columns, np.ndarray) else jnp
    rows = actions.as_rows(columns.swapaxes(-1, -2), 0, xp)
    mixed = xp.einsum("...rk,rbk->...rb", rows, _polynomials(actions, decay))
    return actions.as_flat(mixed).swapaxes(-1, -2)


def has_bins(actions: Actions) -> bool:
    """In rows of their own, and in numbers."""
    own_rows = actions.in_rows or len(actions.sizes) == 1
    return own_rows and any(isinstance(v, float) for own in actions.values for v in own)


@functools.lru_cache(maxsize=16)
def _polynomials(actions: Actions, decay: float) -> Float[np.ndarray, "rows bins orders"]:
    widest = max(actions.sizes)
    bases = np.tile(np.eye(widest, dtype=np.float32), (actions.rows, 1, 1))
    for basis, values in zip(bases, actions.values, strict=True):
        if (size := len(values)) > 2:
            places = np.interp(values, [values[0], values[-1]], [-1, 1])
            orthonormal = np.linalg.qr(np.polynomial.legendre.legvander(places, size - 1))[0]
            basis[:size, :size] = orthonormal * size**0.5 * decay ** np.arange(-1, size - 1).clip(0)
    return bases
