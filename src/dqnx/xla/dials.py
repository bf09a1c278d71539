"""Dials: the numbers of a part that compiled code takes as input, so that it serves every value.

Mark a dataclass's field as `Dial[float]`, `Dial[int]` or, for all its numbers, `Dial[Ramp]`. Its
code must then work on a traced number. A zero stays a constant, since it turns something off.
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Int

T = TypeVar("T")
Dial = Annotated[T, "dial"]
Words = Int[Array | np.ndarray, " dials"]


class _Slot(NamedTuple):
    place: int
    dtype: str


def is_on(dial: Any) -> bool:
    return isinstance(dial, jax.Array) or dial != 0


def take_out(part: T) -> tuple[T, Words]:
    """The part with slots for its dials, and their values as 32-bit words."""
    words: list[int] = []

    def slot(value: Any) -> Any:
        if not value:
            return value
        number = np.float32(value) if isinstance(value, float) else np.int32(min(value, 2**31 - 1))
        words.append(int(number.view(np.int32)))
        return _Slot(len(words) - 1, number.dtype.name)

    return _map_dials(slot, part), np.array(words, np.int32)


def put_in(blank: T, words: Words) -> T:
    return _map_dials(lambda slot: slot and words[slot.place].view(slot.dtype), blank)


def _map_dials(change: Callable[[Any], Any], value: Any, is_dial: bool = False) -> Any:
    if is_dial and isinstance(value, float | int | _Slot) and not isinstance(value, bool):
        return change(value)
    if type(value) is tuple:
        items = tuple(_map_dials(change, item) for item in value)
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not (dataclasses.is_dataclass(value) and type(value).__module__.startswith("dqnx.")):
        return value
    changes = {}
    for field in dataclasses.fields(value):
        old, marked = getattr(value, field.name), "dial" in getattr(field.type, "__metadata__", ())
        if (new := _map_dials(change, old, is_dial or marked)) is not old:
            changes[field.name] = new
    return dataclasses.replace(value, **changes) if changes else value  # type: ignore[type-var]
