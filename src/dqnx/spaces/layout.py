"""A frame: one observation and its action mask, as one row of bytes.

Bytes are copied from the env at once, compare exactly, and cross into JAX as a single array.
"""

import dataclasses
import functools
import itertools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from dqnx.errors import BadValue, NotFinite
from dqnx.spaces.actions import Actions
from dqnx.spaces.parts import Part

# Beyond this, a variance no longer fits in 32 bits.
MAX_VALUE = 1e18


class Field(NamedTuple):
    """A stretch of the row: all numbers, all symbols, one image, or the mask."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    parts: tuple[Part, ...]

    @property
    def padding(self) -> int:
        """Entries that fill its last four bytes."""
        return -math.prod(self.shape) % (4 // self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return (math.prod(self.shape) + self.padding) * self.dtype.itemsize


@dataclasses.dataclass(frozen=True)
class Layout:
    parts: tuple[Part, ...]
    actions: Actions
    masked: bool = False
    max_image_size: int = 0

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Layout":
        def tuples(record: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}

        parts = tuple(Part(**tuples(part)) for part in stored["parts"])
        actions = Actions(**tuples(stored["actions"]))
        return cls(parts, actions, stored["masked"], stored["max_image_size"])

    @functools.cached_property
    def fields(self) -> tuple[Field, ...]:
        fields = []
        for role, dtype in ("numbers", np.dtype(np.float32)), ("symbols", np.dtype(np.int32)):
            if parts := tuple(part for part in self.parts if part.role == role):
                fields.append(Field(role, (sum(part.size for part in parts),), dtype, parts))
        for index, part in enumerate(part for part in self.parts if part.role == "image"):
            sides = (-(-side // self.shrink(part)) for side in part.sides)
            shape = (*sides, part.size // math.prod(part.sides))
            stored = np.dtype(np.uint8 if part.dtype in ("uint8", "bool") else np.float32)
            fields.append(Field(f"image{index}", shape, stored, (part,)))
        if self.masked:
            fields.append(Field("mask", (self.actions.count,), np.dtype(np.uint8), ()))
        return tuple(fields)

    @functools.cached_property
    def word(self) -> np.dtype:
        """What rows are arrays of: the type of their bulk, which then needs no conversion."""
        bulk = max(self.fields, key=lambda field: field.nbytes)
        return np.dtype(np.uint8 if bulk.dtype == np.uint8 else np.uint32)

    @functools.cached_property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self.fields)

    @property
    def words(self) -> int:
        return self.nbytes // self.word.itemsize

    def shrink(self, image: Part) -> int:
        """The whole factor by which an image is made smaller."""
        return -(-max(image.sides) // self.max_image_size) if self.max_image_size else 1

    def encode(self, observation: Any, mask: np.ndarray | None = None) -> bytes:
        """One checked frame."""
        # For a bare vector or symbol, the general way would cost more than a cheap env's step.
        if self._plain_shape:
            try:
                vector = np.asarray(observation, np.float32)
                if vector.shape == self._plain_shape and _norm(vector) < MAX_VALUE:
                    return vector.tobytes()
            except (TypeError, ValueError):
                pass
        elif isinstance(observation, int | np.integer) and int(observation) in self._plain_symbols:
            return int(observation).to_bytes(4, sys.byteorder, signed=True)
        return b"".join([array.tobytes() for array in self._arrays(observation, mask, (), np)])

    def rows(self, observation: Any, mask: Any, lead: tuple[int, ...], xp: Any = np) -> Any:
        """Frames [*lead, words] of a batch. `xp` is NumPy, or jax.numpy for a compiled env."""
        arrays = self._arrays(observation, mask, lead, xp)
        if xp is np:
            arrays = [np.ascontiguousarray(array) for array in arrays]
        return xp.concatenate([array.view(self.word) for array in arrays], axis=-1)

    def decode(self, rows: Any) -> dict[str, Any]:
        """Each field of rows [..., words], as an array [..., *field.shape]."""
        ends = itertools.accumulate(field.nbytes // self.word.itemsize for field in self.fields)
        return {
            field.name: rows[..., start:end]
            .view(field.dtype)[..., : math.prod(field.shape)]
            .reshape(*rows.shape[:-1], *field.shape)
            for field, (start, end) in zip(self.fields, itertools.pairwise((0, *ends)), strict=True)
        }

    def lead_of(self, observation: Any) -> tuple[int, ...]:
        """The batch and stack axes in front of an observation's own."""
        part = self.parts[0]
        shape = np.shape(_leaf(observation, part))
        return shape[: max(len(shape) - len(part.shape), 0)]

    @functools.cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        return self.parts[0].shape if self._is_bare("numbers") else None

    @functools.cached_property
    def _plain_symbols(self) -> range:
        part = self.parts[0]
        bare = self._is_bare("symbols") and not part.shape
        return range(part.starts[0], part.starts[0] + part.sizes[0]) if bare else range(0)

    def _is_bare(self, role: str) -> bool:
        return self.parts[0].role == role and not self.parts[0].path and not self.masked

    def _arrays(self, observation: Any, mask: Any, lead: tuple[int, ...], xp: Any) -> list[Any]:
        arrays = []
        for field in self.fields:
            pieces = [self._piece(observation, part, field, lead, xp) for part in field.parts]
            if field.name == "mask":
                pieces = [xp.broadcast_to(mask, (*lead, *field.shape)).astype(field.dtype)]
            if field.padding:
                pieces.append(xp.zeros((*lead, field.padding), field.dtype))
            arrays.append(xp.concatenate(pieces, axis=-1) if len(pieces) > 1 else pieces[0])
        return arrays

    def _piece(
        self, observation: Any, part: Part, field: Field, lead: tuple[int, ...], xp: Any
    ) -> Any:
        leaf = _leaf(observation, part)
        try:
            array = xp.asarray(leaf, np.float32 if field.dtype == np.float32 else None)
        except (TypeError, ValueError) as error:
            raise BadValue(f"{part.name} is not an array of numbers: {error}") from error
        shape = (*lead, *part.shape)
        if array.shape != shape and _squeezed(array.shape) != _squeezed(shape):
            raise BadValue(f"{part.name} has shape {array.shape}, and its space says {shape}.")
        if xp is np:
            _check_values(array.reshape(*lead, part.size), part, field)
        if part.role == "image":
            array = _channels_last(array.reshape(shape), part, self.shrink(part), xp)
        array = array.reshape(*lead, math.prod(array.shape) // max(math.prod(lead), 1))
        return array.astype(field.dtype, copy=False)


def _norm(array: np.ndarray) -> float:
    """NaN or infinite if any entry is. For a few entries, plain Python is the quicker."""
    if array.ndim == 1 and len(array) <= 16:
        return math.hypot(*array.tolist())
    return math.sqrt(np.vdot(array, array))


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


def _leaf(observation: Any, part: Part) -> Any:
    try:
        for key in part.path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError) as error:
        raise BadValue(f"{part.name} is missing from the observation.") from error
    return observation


def _check_values(array: np.ndarray, part: Part, field: Field) -> None:
    if array.dtype.kind not in "biuf":
        raise BadValue(f"{part.name} is not an array of numbers.")
    if array.dtype.kind == "f" and not _norm(array) < MAX_VALUE:
        bad = np.argwhere(~(np.abs(array) < MAX_VALUE))
        if len(bad):
            value = array[tuple(bad[0])]
            what = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"{value:.3g}"
            raise NotFinite(f"Entry {bad[0][-1]} of {part.name} is {what}.")
    if part.role == "symbols":
        rows = array.reshape(-1, part.size)
        if len(rows) > 1:  # Plain Python is the quicker for one row, and too slow for many.
            offsets = rows - np.array(part.starts)
            rows = rows[((offsets < 0) | (offsets >= part.sizes) | (offsets % 1 != 0)).any(-1)]
        for row in rows.tolist():
            for value, start, size in zip(row, part.starts, part.sizes, strict=True):
                if not start <= value < start + size or value % 1:
                    allowed = f"{start} to {start + size - 1}"
                    raise BadValue(f"{part.name} holds {value}, and its space says {allowed}.")
    loose = field.dtype == np.uint8 and array.dtype not in (np.uint8, np.bool_)
    if loose and (array != array.astype(np.uint8)).any():
        raise BadValue(f"{part.name} holds values that are not bytes, as its space says.")


def _channels_last(image: Any, part: Part, shrink: int, xp: Any) -> Any:
    """[..., height, width, channels], with each block of shrink × shrink pixels averaged."""
    lead = image.shape[: image.ndim - len(part.shape)]
    axis = len(lead) + part.height_axis
    if part.height_axis:
        image = xp.moveaxis(image, (axis, axis + 1), (len(lead), len(lead) + 1))
    if shrink == 1:
        return image
    image = image.reshape(*lead, *part.sides, -1)
    edges = [(0, 0)] * len(lead) + [(0, -side % shrink) for side in part.sides] + [(0, 0)]
    image = xp.pad(image, edges)
    strips = sum(image[..., row::shrink, :, :].astype(np.float32) for row in range(shrink))
    mean = sum(strips[..., column::shrink, :] for column in range(shrink)) / shrink**2  # type: ignore[index]
    # Rounding up keeps a lone set cell of a binary image visible.
    return xp.ceil(mean) if part.dtype in ("uint8", "bool") else mean
