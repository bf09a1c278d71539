"""Splits an observation space into its leaves, and decides what each one is."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from dqnx.errors import InputError
from dqnx.settings.presets import Kind

MIN_IMAGE_SIDE = 5
MAX_GRID_SIDE = 24


@dataclasses.dataclass(frozen=True)
class Part:
    """One leaf of an observation."""

    path: tuple[str | int, ...]
    role: Literal["numbers", "symbols", "image"]
    shape: tuple[int, ...]
    dtype: str = dataclasses.field(compare=False)
    # Symbols: the first value and the number of values of each entry.
    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    # Images: the axis of their height (width follows it), and their brightest value.
    height_axis: int = 0
    peak: float = 1.0

    @property
    def name(self) -> str:
        return _name(self.path)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sides(self) -> tuple[int, ...]:
        return self.shape[self.height_axis : self.height_axis + 2]


def parts_of(space: Any) -> tuple[Part, ...]:
    """The leaves, with a Dict's keys sorted so that their order never matters."""
    parts = tuple(part for part in _leaves(space, ()) if part.size)
    if not parts:
        raise InputError(f"The observation space {space} holds nothing to observe.")
    return parts


def kind_of(parts: tuple[Part, ...]) -> Kind:
    images = [part for part in parts if part.role == "image"]
    if any(image.peak == 255 or max(image.sides) > MAX_GRID_SIDE for image in images):
        return "pixels"
    return "grid" if images else "vector"


def _name(path: tuple[str | int, ...]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space):
            yield from _leaves(member, (*path, index))
    elif isinstance(space, spaces.Discrete):
        yield Part(path, "symbols", (), "int64", (int(space.start),), (int(space.n),))
    elif isinstance(space, spaces.MultiDiscrete):
        starts, sizes = tuple(space.start.ravel().tolist()), tuple(space.nvec.ravel().tolist())
        yield Part(path, "symbols", space.shape, "int64", starts, sizes)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield _array_part(space, path)
    elif type(space).__module__.startswith("gym."):
        raise InputError("This env uses the old gym package. Port it to Gymnasium, or use shimmy.")
    else:
        cure = "Turn it into a Box with gymnasium.wrappers.TransformObservation."
        if path and isinstance(path[0], str):
            cure = (
                "Drop that key: gymnasium.wrappers.FilterObservation(env, "
                f"[key for key in env.observation_space if key != {path[0]!r}])"
            )
        raise InputError(
            f"{_name(path)} is a {type(space).__name__} space, which has no fixed size. {cure}"
        )


def _array_part(space: Any, path: tuple[str | int, ...]) -> Part:
    shape, dtype = space.shape, np.dtype(space.dtype)
    binary = isinstance(space, spaces.MultiBinary)
    axis = _height_axis(shape, dtype)
    if axis is None:
        return Part(path, "numbers", shape, dtype.name)
    peak = 1.0 if binary else float(np.max(space.high))
    peak = peak if 0 < peak < 1e9 else 1.0
    return Part(path, "image", shape, "uint8" if binary else dtype.name, (), (), axis, peak)


def _height_axis(shape: tuple[int, ...], dtype: np.dtype) -> int | None:
    """Where the two picture axes begin, or None for a plain table of numbers."""
    if not 2 <= len(shape) <= 4:
        return None
    # The largest neighbouring pair; a tie goes to channels last.
    axis = max(range(len(shape) - 1), key=lambda i: (min(shape[i : i + 2]), -i))
    # A small table of floats is usually rows of unlike features.
    least = 16 if len(shape) == 2 and dtype.kind == "f" else MIN_IMAGE_SIDE
    return axis if min(shape[axis : axis + 2]) >= least else None
