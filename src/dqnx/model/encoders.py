"""From each field of a frame to what the network sees: one encoder for each way of reading."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dqnx.model import scaling as scale
from dqnx.model.network import VECTOR, tile_side
from dqnx.model.symbols import OneHot, one_hot_of, planes_of
from dqnx.settings.architecture import Architecture
from dqnx.spaces import Layout, Part
from dqnx.spaces.layout import Field
from dqnx.xla.fusion import computed_once

# Changes a stack of pictures, and their moments with them, before they are scaled.
Augment = Callable[[Array, scale.Moments | None], tuple[Array, scale.Moments | None]]


@dataclasses.dataclass(frozen=True)
class Encoder(abc.ABC):
    field: Field
    # Whether what is meant for pictures applies: shifts, pooling, and fading what stands still.
    is_picture: bool = False
    has_moments = True

    @property
    def feeds(self) -> str:
        """The network's input that it joins."""
        return VECTOR

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one frame's features."""

    @abc.abstractmethod
    def features(self, stored: Any, scaling: scale.Scaling) -> Any:
        """Of the field's values [..., *field.shape], before they are scaled."""

    def scaled(
        self, features: Array, moments: scale.Moments | None, augment: Augment | None
    ) -> Any:
        """Of the features [batch, stack, *shape]."""
        return features if moments is None else scale.standardize(moments, features)


@final
class Numbers(Encoder):
    @property
    def shape(self) -> tuple[int, ...]:
        return self.field.shape[:1]

    @property
    def in_terms(self) -> bool:
        """Whether each number is stored as several float32 terms."""
        return len(self.field.shape) > 1

    def features(self, stored: Any, scaling: scale.Scaling) -> Any:
        return scale.from_origin(scaling, stored) if self.in_terms else stored


@final
class Symbols(Encoder):
    has_moments = False

    @functools.cached_property
    def one_hot(self) -> OneHot:
        return one_hot_of(self.field.parts)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.one_hot.value.shape

    def features(self, stored: Any, scaling: scale.Scaling) -> Any:
        return self.one_hot(stored)


@final
@dataclasses.dataclass(frozen=True)
class Image(Encoder):
    """A picture, or a board as planes."""

    tile: int = 1

    @property
    def part(self) -> Part:
        return self.field.parts[0]

    @property
    def feeds(self) -> str:
        return self.field.name

    @property
    def shape(self) -> tuple[int, ...]:
        height, width, channels = self.field.shape
        return height, width, channels * self.part.planes

    @property
    def peak(self) -> float:
        return self.part.peak if self.part.planes == 1 else 1.0

    def features(self, stored: Any, scaling: scale.Scaling) -> Any:
        return stored if self.part.planes == 1 else planes_of(self.part)(stored, jnp)

    def scaled(
        self, features: Array, moments: scale.Moments | None, augment: Augment | None
    ) -> Any:
        """Stacked frames become further channels."""
        if augment and self.is_picture:
            features, moments = augment(features, moments)
        batch, _, height, width, _ = features.shape
        # Fused with reading replay and with making patches, this would be ten times slower.
        tiles = computed_once(self._scaled_tiles, features, moments)
        tiles = tiles.reshape(*tiles.shape[:3], self.tile, self.tile, -1)
        # XLA cancels this reordering against the first convolution's.
        return tiles.swapaxes(2, 3).reshape(batch, height, width, -1)

    def _scaled_tiles(self, stack: Array, moments: scale.Moments | None) -> Array:
        if moments is None:
            return self._tiled(stack) / self.peak
        mean = self._tiled(jnp.broadcast_to(moments.mean, (1, *stack.shape[1:])))
        return scale.standardize(moments._replace(mean=mean), self._tiled(stack))

    def _tiled(self, stack: Array) -> Array:
        batch, frames, height, width, channels = stack.shape
        rows, columns = height // self.tile, width // self.tile
        cut = stack.reshape(batch, frames, rows, self.tile, columns, self.tile, channels)
        tiles = cut.transpose(0, 2, 4, 3, 5, 1, 6).reshape(batch, rows, columns, -1)
        # Bytes are cheaper to reorder than floats; the barrier keeps the two steps in that order.
        return jax.lax.optimization_barrier(tiles)


def encoders_of(layout: Layout, architecture: Architecture, own_torso: bool) -> tuple[Encoder, ...]:
    has_picture = any(part.role == "image" for part in layout.parts)

    def encoder(field: Field) -> Encoder:
        part = field.parts[0]
        if not part.spatial:
            return {"numbers": Numbers, "symbols": Symbols}[part.role](field)
        tile = 1 if own_torso else tile_side(architecture.conv_arch, field.shape)
        # With no picture beside it, such a setting can only have been given for the board.
        return Image(field, is_picture=part.role == "image" or not has_picture, tile=tile)

    return tuple(encoder(field) for field in layout.fields if field.parts)
