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

from dqnx.errors import BadValue, InputError
from dqnx.spaces import checks
from dqnx.spaces.actions import Actions
from dqnx.spaces.parts import Part
from dqnx.spaces.rows import LogForm
from dqnx.spaces.seats import Seats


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
    log: LogForm | None = None  # if it was made from one
    seats: Seats | None = None  # of a game

    def __post_init__(self) -> None:
        for part in self._mask_parts:
            if part.size not in (self.actions.count, sum(self.actions.sizes)):
                key = ".".join(map(str, part.path))
                raise InputError(
                    f"{part.name} has {part.size} entries, and there are {self.actions.count} "
                    f'actions. If it is no action mask, give read_as={{"{key}": "numbers"}}.'
                )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Layout":
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        def tuples(record: dict[str, Any]) -> dict[str, Any]:
            return {key: frozen(value) for key, value in record.items()}

        parts = tuple(Part(**tuples(part)) for part in stored["parts"])
        actions = Actions(**tuples(stored["actions"]))
        log = LogForm(**tuples(stored["log"])) if stored.get("log") else None
        if seats := stored.get("seats"):
            kinds = tuple(Actions(**tuples(each)) for each in seats["actions"])
            seats = dataclasses.replace(Seats(**tuples(seats)), actions=kinds)
        return cls(parts, actions, stored["masked"], stored["max_image_size"], log, seats or None)

    @functools.cached_property
    def fields(self) -> tuple[Field, ...]:
        fields = []
        for role in "numbers", "symbols":
            if parts := tuple(part for part in self.parts if part.role == role):
                size, terms = sum(part.size for part in parts), max(part.terms for part in parts)
                shape: tuple[int, ...] = (size,) if terms == 1 else (size, terms)
                fields.append(Field(role, shape, parts[0].stored_dtype, parts))
        for index, part in enumerate(part for part in self.parts if part.spatial):
            sides = (-(-side // self.shrink(part)) for side in part.sides)
            shape = (*sides, part.size // math.prod(part.sides))
            fields.append(Field(f"image{index}", shape, part.stored_dtype, (part,)))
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
    def observation_bytes(self) -> int:
        """Those of a frame that come before its mask."""
        return self.nbytes - (self.fields[-1].nbytes if self.masked else 0)

    @property
    def is_plain_vector(self) -> bool:
        """Whether a frame is nothing but float32 numbers."""
        return not self.masked and all(p.role == "numbers" and p.terms == 1 for p in self.parts)

    @property
    def words(self) -> int:
        return self.nbytes // self.word.itemsize

    def shrink(self, image: Part) -> int:
        """The whole factor by which an image is made smaller."""
        shrinks = self.max_image_size and image.role == "image"
        return -(-max(image.sides) // self.max_image_size) if shrinks else 1

    @property
    def holds_mask(self) -> bool:
        """Whether the observation itself says which actions are allowed."""
        return bool(self._mask_parts)

    def allowed(self, observation: Any, mask: Any, lead: tuple[int, ...] = (), xp: Any = np) -> Any:
        """The flags that `mask` and the observation's own mask leave, or None with neither."""
        allowed = None if mask is None else self.actions.allowed(mask, lead, xp)
        for part in self._mask_parts:
            # Of a stack of frames, the newest counts.
            frames = xp.asarray(part.find_in(observation)).reshape(*lead, -1, part.size)
            own = self.actions.allowed(frames[..., -1, :], lead, xp)
            allowed = own if allowed is None else allowed & own
        return allowed

    def checked_mask(
        self, observation: Any, mask: Any, ended: Any, lead: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Nothing is chosen after an ending, so there the mask may be empty or missing."""
        allowed = self.allowed(observation, mask, lead)
        if allowed is not None and not lead and not self.actions.in_rows and allowed.any():
            return allowed
        flags = np.zeros((*lead, self.actions.count), bool) if allowed is None else allowed
        stuck = self.actions.stuck(flags)
        if (stuck.any(-1) & ~np.asarray(ended)).any():
            raise checks.mask_complaint(missing=allowed is None)
        return flags | stuck

    def encode(self, observation: Any, mask: np.ndarray | None = None) -> bytes:
        """One checked frame."""
        # For a bare vector or symbol, the general way would cost more than a cheap env's step.
        if self._plain_shape:
            try:
                vector = np.asarray(observation, np.float32)
                if vector.shape == self._plain_shape and checks.norm(vector) < checks.MAX_VALUE:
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

    def words_of(self, part: Part) -> slice:
        """Where a part that is read as numbers or as symbols lies in a row."""
        field = next(field for field in self.fields if part in field.parts)
        entry = field.nbytes // field.shape[0]
        start = sum(each.nbytes for each in self.fields[: self.fields.index(field)])
        start += entry * sum(each.size for each in field.parts[: field.parts.index(part)])
        return slice(start // self.word.itemsize, (start + entry * part.size) // self.word.itemsize)

    def lead_of(self, observation: Any) -> tuple[int, ...]:
        return self.parts[0].lead_in(observation)

    @functools.cached_property
    def _mask_parts(self) -> list[Part]:
        return [part for part in self.parts if part.is_mask]

    @functools.cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        part = self.parts[0]
        return part.shape if self._is_bare("numbers") and part.terms == 1 else None

    @functools.cached_property
    def _plain_symbols(self) -> range:
        part = self.parts[0]
        bare = self._is_bare("symbols") and not part.shape
        return range(part.starts[0], part.starts[0] + part.sizes[0]) if bare else range(0)

    def _is_bare(self, role: str) -> bool:
        coded = any(part.categories for part in self.parts)
        return self.parts[0].role == role and not (self.parts[0].path or self.masked or coded)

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
        array = values_of(observation, part, lead, xp)
        if xp is np:
            checks.check_values(array, part)
        if part.spatial:
            array = _channels_last(array.reshape(*lead, *part.shape), part, self.shrink(part), xp)
        elif len(field.shape) > 1:
            array = _as_terms(array, field.shape[1], xp)
        array = array.reshape(*lead, math.prod(array.shape[len(lead) :]))
        return array.astype(field.dtype, copy=False)


def values_of(observation: Any, part: Part, lead: tuple[int, ...], xp: Any) -> Any:
    """A part's values as [*lead, part.size], in a type that loses nothing that is stored."""
    leaf = part.find_in(observation)
    try:
        array = xp.asarray(leaf)
        if part.stored_dtype == np.float32 and (part.terms == 1 or array.dtype.kind not in "iuf"):
            array = array.astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise BadValue(f"{part.name} is not an array of numbers: {error}") from error
    shape = (*lead, *part.shape)
    if array.shape != shape and _squeezed(array.shape) != _squeezed(shape):
        raise BadValue(f"{part.name} has shape {array.shape}, and its space says {shape}.")
    return array.reshape(*lead, part.size)


def _as_terms(values: Any, count: int, xp: Any) -> Any:
    """[..., count] float32 terms that add up to each value: each holds what those before lost."""
    terms = [values.astype(np.float32)]
    if values.dtype.kind == "u":  # What was rounded up leaves a negative rest.
        values = values.astype(int)
    for _ in range(count - 1):
        values = values - terms[-1].astype(values.dtype)
        terms.append(values.astype(np.float32))
    return xp.stack(terms, axis=-1)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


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
