"""Splits an observation space into its leaves, and decides what each one is.

Numbers lose nothing, so whatever is not clearly an image or a board is read as numbers.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from dqnx.errors import InputError, nearest
from dqnx.spaces.parts import MASK_KEYS, MAX_GRID_SIDE, Part, Path, name_of

ReadAs = str | dict[str, str] | None

MIN_SIDE = 5  # of what is convolved
MOST_CODES = 32
# Bounds of 0 and 255 say nothing, and such boards count their codes from 0 up to about this.
LOW_CODES = 16
# A one-hot row for each of more values would make every update slow.
MOST_ONE_HOT = 4096
# Up to this size, float32 resolves a hundredth.
FLOAT32_REACH = 1 << 16


def parts_of(space: Any, read_as: ReadAs = None, first: Any = None) -> tuple[Part, ...]:
    """The leaves, with a Dict's keys sorted so that their order never matters.

    `first` is an observation, if one is at hand. It decides where the bounds do not.
    """
    leaves = dict(leaves_of(space))
    if not leaves:
        raise InputError(f"The observation space {space} holds nothing to observe.")
    wishes = _wishes(read_as, list(leaves))
    return tuple(_read(leaf, path, wishes.get(path), first) for path, leaf in leaves.items())


def leaves_of(space: Any, path: Path = (), top: Any = None) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves_of(space[key], (*path, key), top or space)
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space):
            yield from leaves_of(member, (*path, index), top or space)
    elif isinstance(
        space, spaces.Discrete | spaces.MultiDiscrete | spaces.Box | spaces.MultiBinary
    ):
        if all(space.shape or ()):
            yield path, space
    elif type(space).__module__.startswith("gym."):
        raise InputError("This env uses the old gym package. Port it to Gymnasium, or use shimmy.")
    else:
        cure = "Turn it into a Box with gymnasium.wrappers.TransformObservation."
        if path and isinstance(path[0], str):
            kept = [key for key in top.spaces if key != path[0]]
            wrapper = f"gymnasium.wrappers.FilterObservation({kept})"
            cure = f'Drop the key {path[0]!r}: --wrapper "{wrapper}".'
        raise InputError(
            f"{name_of(path)} is a {type(space).__name__} space, which has no fixed size. {cure}"
        )


def still_reads(part: Part, leaf: Any) -> bool:
    """Whether a part that was decided for one space means the same in this one."""
    if part.shape != leaf.shape:
        return False
    if part.role == "symbols":
        low, high = _bounds(leaf)
        return (tuple(low), tuple(high - low + 1)) == (part.starts, part.sizes)
    return part.role != "image" or part.peak == _peak(leaf)


def _wishes(read_as: ReadAs, paths: list[Path]) -> dict[Path, str]:
    """The role that the user asks of each leaf. One word is for all but the mask."""
    if not isinstance(read_as, dict):
        return {path: read_as for path in paths if read_as and not _names_mask(path)}
    wishes: dict[Path, str] = {}
    dotted = {path: ".".join(map(str, path)) for path in paths}
    for key in sorted(read_as, key=len):  # A nested key wins over its parent.
        named = [path for path in paths if f"{dotted[path]}.".startswith(f"{key}.")]
        if not named:
            raise InputError(
                f"read_as names {key!r}, which is no key of the observation."
                + nearest(key, dotted.values())
            )
        wishes |= dict.fromkeys(named, read_as[key])
    return wishes


def _names_mask(path: Path) -> bool:
    return bool(path) and path[-1] in MASK_KEYS


def _read(leaf: Any, path: Path, wish: str | None, first: Any) -> Part:
    dtype = "uint8" if isinstance(leaf, spaces.MultiBinary) else np.dtype(leaf.dtype).name
    part = Part(path, "numbers", leaf.shape, dtype, height_axis=_height_axis(leaf.shape))
    seen = _seen(part, first)
    if wish is None and _names_mask(path):
        return dataclasses.replace(_as_numbers(part, leaf, seen), is_mask=True)
    role = wish or _role(part, leaf, seen)
    return {"numbers": _as_numbers, "symbols": _as_symbols, "image": _as_image}[role](
        part, leaf, seen
    )


def _seen(part: Part, first: Any) -> np.ndarray:
    """The distinct values of this leaf in the first observation. Its checks come later."""
    values = np.asarray([] if first is None else part.find_in(first))
    return np.unique(values[np.isfinite(values)]) if values.dtype.kind in "biuf" else np.zeros(0)


def _role(part: Part, leaf: Any, seen: np.ndarray) -> str:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return "symbols"
    if not 2 <= len(part.shape) <= 4:
        return "numbers"
    low, high = (float(end) for end in _range(leaf))
    if _is_picture(part, low, high, seen):
        return "image"
    return "symbols" if _is_board(part, low, high, seen) else "numbers"


def _is_picture(part: Part, low: float, high: float, seen: np.ndarray) -> bool:
    short, long = sorted(part.sides)
    other_axes = np.delete(part.shape, [part.height_axis, part.height_axis + 1])
    colour = 3 in other_axes
    if (low, high) == (0, 255):
        if long <= MAX_GRID_SIDE:
            return colour and short >= MIN_SIDE and len(seen) > MOST_CODES
        low_codes = long < 64 and len(seen) > 1 and seen[-1] < LOW_CODES
        return not low_codes and short >= (MIN_SIDE if colour else 20)
    floats = np.dtype(part.dtype).kind == "f"
    if high == 1 and (low == 0 or (low == -1 and floats)):
        if short >= 48 and long <= 2 * short:
            return True
        return floats and short > MAX_GRID_SIDE and (colour or 1 in other_axes)
    return False


def _is_board(part: Part, low: float, high: float, seen: np.ndarray) -> bool:
    short, long = sorted(part.sides)
    if high - low > 255 or len(seen) > MOST_CODES:
        return False
    # Floats may be measurements that happen to start at 0.
    if np.dtype(part.dtype).kind == "f" and (len(seen) < 2 or (seen % 1).any()):
        return False
    if short < MIN_SIDE:
        return len(part.shape) == 2 and short >= 3 and long <= 8 and 2 <= high - low <= LOW_CODES
    # What is much longer than wide is usually a window of rows.
    return long <= (3 if long <= MAX_GRID_SIDE else 1.5) * short


def _as_numbers(part: Part, leaf: Any, seen: np.ndarray) -> Part:
    dtype = np.dtype(part.dtype)
    if dtype == np.float32 and seen.itemsize == 8 and np.abs(seen).max(initial=0) > FLOAT32_REACH:
        dtype = np.dtype(np.float64)  # The env gives more digits than its space says.
    wide = dtype.itemsize >= (8 if dtype.kind == "f" else 4)
    terms = 1
    if wide and np.abs(_range(leaf)).max() > FLOAT32_REACH:
        terms = 3 if dtype.kind != "f" and dtype.itemsize == 8 else 2
    # ONNX takes what the space holds.
    name = np.dtype(leaf.dtype).name if terms == 1 else dtype.name
    return Part(part.path, "numbers", part.shape, name, terms=terms)


def _as_symbols(part: Part, leaf: Any, seen: np.ndarray) -> Part:
    low, high = _bounds(leaf)
    if not np.abs([low, high]).max() < 1 << 31:
        raise InputError(
            f"{part.name} cannot be read as symbols: its bounds must be finite and under 2³¹."
        )
    declared = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
    if not declared and 2 <= len(part.shape) <= 4 and min(part.sides) >= MIN_SIDE:
        levels = _levels(*_range(leaf), seen)
        return dataclasses.replace(part, role="board", levels=levels, peak=_peak(leaf))
    starts = np.ceil(low).astype(int)
    sizes = np.floor(high).astype(int) - starts + 1
    return Part(
        part.path,
        "symbols",
        part.shape,
        "int64" if declared else np.dtype(leaf.dtype).name,
        tuple(starts.tolist()),
        tuple(sizes.tolist()),
        by_remainders=bool(sizes.max() > MOST_ONE_HOT),
    )


def _as_image(part: Part, leaf: Any, seen: np.ndarray) -> Part:
    if not 2 <= len(part.shape) <= 4:
        raise InputError(
            f"{part.name} has shape {part.shape}, and an image needs 2 to 4 axes. "
            "To read only some keys as images, give read_as a dict."
        )
    return dataclasses.replace(part, role="image", peak=_peak(leaf))


def _levels(low: float, high: float, seen: np.ndarray) -> tuple[float, ...]:
    codes: np.ndarray
    if high - low < MOST_CODES:
        codes = np.arange(math.ceil(low), math.floor(high) + 1)
    elif len(seen) > 1 and seen[-1] >= low + LOW_CODES:
        codes = seen[:MOST_CODES]
    else:
        codes = low + np.arange(LOW_CODES)
    return tuple(np.unique([low, *codes, high]).tolist())


def _bounds(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value of each entry."""
    if isinstance(leaf, spaces.Box):
        return leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
    if isinstance(leaf, spaces.MultiBinary):
        return np.zeros(math.prod(leaf.shape)), np.ones(math.prod(leaf.shape))
    start = np.ravel(leaf.start).astype(float)
    return start, start + np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1


def _range(leaf: Any) -> tuple[float, float]:
    low, high = _bounds(leaf)
    return low.min(), high.max()


def _peak(leaf: Any) -> float:
    peak = float(_range(leaf)[1])
    return peak if 0 < peak < 1e9 else 1.0


def _height_axis(shape: tuple[int, ...]) -> int:
    """Where the largest pair of neighbouring axes begins. A tie goes to channels last."""
    return max(range(len(shape) - 1), key=lambda i: (min(shape[i : i + 2]), -i), default=0)
