"""Splits an action space into dimensions, each with a few values to choose from."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from dqnx.errors import InputError
from dqnx.settings import Settings
from dqnx.spaces.actions import Actions, Form

MOST_DIMENSIONS, MOST_CHOICES = 4096, 1 << 20
# A Box of whole numbers keeps each of up to this many.
MOST_WHOLE_VALUES = 32

# Its number of values, its first value, and all its values if they do not count up from that.
Dimension = tuple[int, int, tuple[float, ...]]


def actions_of(space: Any, s: Settings) -> Actions:
    leaves = list(_leaves(space))
    count = sum(math.prod(leaf.shape) for leaf in leaves)
    if not 0 < count <= MOST_DIMENSIONS:
        raise InputError(f"The actions have {count:,} dimensions, not 1 to {MOST_DIMENSIONS:,}.")
    dimensions = [each for leaf in leaves for each in _dimensions(leaf, s.bins, s.bin_power)]
    sizes, starts, values = zip(*dimensions, strict=True)
    if count > 1 and sum(sizes) > MOST_CHOICES:
        raise InputError(
            f"The actions' dimensions have {sum(sizes):,} values in all, "
            f"and the limit is {MOST_CHOICES:,}."
        )
    nested = isinstance(space, spaces.Dict | spaces.Tuple)
    return Actions(
        sizes,
        starts,
        shape=(count,) if nested else space.shape,
        dtype="float64" if nested else _dtype(space),
        in_rows=count > 1 and math.prod(sizes) > s.max_joint_actions,
        values=values if any(values) else (),
        form=_form(space) if nested else (),
    )


def is_continuous(space: Any) -> bool:
    return any(isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f" for leaf in _leaves(space))  # type: ignore[union-attr]


def _members(space: Any) -> list[tuple[Any, Any]]:
    """A Dict's keys are sorted, so that their order never matters."""
    if isinstance(space, spaces.Dict):
        return [(key, space[key]) for key in sorted(space.spaces, key=str)]
    return list(enumerate(space))


def _leaves(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for _, member in _members(space):
            yield from _leaves(member)
    elif isinstance(
        space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box
    ):
        yield space
    else:
        raise InputError(
            "Actions must be Discrete, MultiDiscrete, MultiBinary or a Box, or a Tuple or Dict of "
            f"those, not {space}."
        )


def _form(space: Any) -> Form:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return "leaf", space.shape, _dtype(space)
    kind = "dict" if isinstance(space, spaces.Dict) else "tuple"
    return kind, tuple((key, _form(member)) for key, member in _members(space))


def _dtype(leaf: Any) -> str:
    return "int64" if isinstance(leaf, spaces.Discrete) else str(leaf.dtype)


def _dimensions(leaf: Any, bins: int, power: float) -> list[Dimension]:
    if isinstance(leaf, spaces.MultiBinary):
        return [(2, 0, ())] * math.prod(leaf.shape)
    if not isinstance(leaf, spaces.Box):
        sizes = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).tolist()
        return [
            (n, start, ()) for n, start in zip(sizes, np.ravel(leaf.start).tolist(), strict=True)
        ]
    if not (leaf.is_bounded() and np.abs([leaf.low, leaf.high]).max() < 1e30):
        raise InputError(
            f"The actions {leaf} have no bounds, so they cannot be cut into bins. Give the Box the "
            "lowest and highest values that make sense, in the env or in a wrapper of your own."
        )
    ends = zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True)
    return [_binned(low, high, leaf.dtype, bins, power) for low, high in ends]


def _binned(low: float, high: float, dtype: Any, bins: int, power: float) -> Dimension:
    whole = dtype.kind != "f"
    if whole and high - low < max(bins, MOST_WHOLE_VALUES):
        return int(high - low) + 1, int(low), ()
    values = np.linspace(low, high, bins)
    if power != 1 and low < 0 < high:
        # Doing little is where exactness counts: holding a balance, or coming to rest.
        even = np.linspace(-1, 1, bins)
        values = np.abs(even) ** power * np.where(even < 0, low, high)
    distinct = np.unique((values.round() if whole else values).astype(dtype))
    return len(distinct), 0, tuple(distinct.tolist())
