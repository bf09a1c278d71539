"""Changes the pictures that an update learns from.

A network that sees each frame several times otherwise learns the luck of single steps by heart.
"""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from dqnx.model.scaling import Moments
from dqnx.settings.schedule import Ramp
from dqnx.xla.dials import Dial
from dqnx.xla.fusion import computed_once

Stacked = Shaped[Array, "batch frames height width channels"]
Shift = Float[Array, " 2"]  # down and right, as shares of the longest shift: from −1 to 1


class Augmentation(Protocol):
    def draw(self, key: Array, updates: int, step: Array) -> Any:
        """Arrays with a row for each update."""

    def apply(
        self, drawn: Any, stack: Stacked, moments: Moments | None
    ) -> tuple[Stacked, Moments | None]:
        """`drawn` is one such row."""


@dataclasses.dataclass(frozen=True)
class Unchanged:
    def draw(self, key: Array, updates: int, step: Array) -> None:
        return None

    def apply(
        self, drawn: None, stack: Stacked, moments: Moments | None
    ) -> tuple[Stacked, Moments | None]:
        return stack, moments


@dataclasses.dataclass(frozen=True)
class Shifts:
    """Moves the pictures of `share` of the updates by a few pixels (after DrQ)."""

    max_shift: float
    share: Dial[Ramp]

    def draw(self, key: Array, updates: int, step: Array) -> Float[Array, "updates 2"]:
        drawn = jax.random.uniform(key, (updates, 3))
        return jnp.where(drawn[:, :1] < self.share.at(step), 2 * drawn[:, 1:] - 1, 0)

    def apply(
        self, drawn: Shift, stack: Stacked, moments: Moments | None
    ) -> tuple[Stacked, Moments | None]:
        return shifted(stack, moments, self.max_shift, drawn)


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
