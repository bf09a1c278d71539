"""Moves the images of an update by a few pixels (after DrQ).

A network that sees each frame several times otherwise learns the luck of single steps by heart.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from dqnx.model.scaling import Moments
from dqnx.xla.fusion import computed_once

Stacked = Shaped[Array, "batch frames height width channels"]
Shift = Float[Array, " 2"]  # down and right, as shares of the longest shift: from −1 to 1


def draw_shifts(key: Array, updates: int, share: Array) -> Float[Array, "updates 2"]:
    """One shift for each update. All but `share` of them are 0."""
    drawn = jax.random.uniform(key, (updates, 3))
    return jnp.where(drawn[:, :1] < share, 2 * drawn[:, 1:] - 1, 0)


def shifted(
    stack: Stacked, moments: Moments | None, max_shift: float, shift: Shift
) -> tuple[Stacked, Moments | None]:
    """What leaves one edge comes in at the other, so nothing is lost.

    The mean image moves too, which hides the scenery's edges. So what came in is made one spread
    brighter: a network that needs exact places can still tell the shift.
    """
    height, width, channels = stack.shape[2:]
    reach = int(max_shift * min(height, width))
    if reach == 0:
        return stack, moments
    down, right = jnp.clip(jnp.round(shift * (reach + 0.5)), -reach, reach).astype(jnp.int32)
    size, margin = height * width * channels, reach * (width + 1) * channels
    start = margin - (down * width + right) * channels

    def moved(images: Array) -> Array:
        # Flat and unfused, both steps are plain copies.
        flat = images.reshape(-1, size)
        ring = computed_once(lambda x: jnp.hstack([x[:, -margin:], x, x[:, :margin]]), flat)
        cut = computed_once(lambda x, at: jax.lax.dynamic_slice_in_dim(x, at, size, 1), ring, start)
        return cut.reshape(images.shape)

    if moments is None:
        return moved(stack), None
    row, column = jnp.arange(height)[:, None] - down, jnp.arange(width) - right
    came_in = (row < 0) | (row >= height) | (column < 0) | (column >= width)
    mean = moved(moments.mean) - came_in[..., None] * jnp.sqrt(moments.variance)
    return moved(stack), moments._replace(mean=mean)
