"""Actions as choices among Q-values.

The Q-values lie in rows, and one is chosen from each. A joint table is a single row, with an entry
for each combination, and an action's index is then a number. With a row for each dimension, the
index is a number for each row, and the action's value is the mean of the chosen entries.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from dqnx.errors import BadValue, InputError
from dqnx.spaces.parts import Path

Index = Any  # an int, or a list with an int for each row
# ("leaf", shape, dtype), or "dict" or "tuple" with (key, form) for each member.
Form = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Actions:
    """Files store these fields, so a new one's default must mean what was done before it.

    Methods with `xp` take NumPy's arrays or JAX's, with any axes in front.
    """

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...]  # () for Discrete
    dtype: str
    in_rows: bool = False
    # For each dimension: its values, or () where they count up from its start.
    values: tuple[tuple[Any, ...], ...] = ()
    form: Form = ()  # of a Tuple or Dict

    @functools.cached_property
    def row_sizes(self) -> tuple[int, ...]:
        return self.sizes if self.in_rows else (math.prod(self.sizes),)

    @functools.cached_property
    def rows(self) -> int:
        return len(self.row_sizes)

    @functools.cached_property
    def count(self) -> int:
        """Of the Q-values."""
        return sum(self.row_sizes)

    @property
    def index_shape(self) -> tuple[int, ...]:
        return (self.rows,) if self.in_rows else ()

    def describe(self) -> str:
        if self.in_rows:
            return f"{self.rows:,} rows of up to {max(self.sizes):,} actions"
        return f"{self.count:,} actions"

    # Rows.

    @functools.cached_property
    def row_starts(self) -> np.ndarray:
        return np.cumsum((0, *self.row_sizes[:-1]))

    @functools.cached_property
    def row_of(self) -> np.ndarray:
        """Each Q-value's row."""
        return np.repeat(np.arange(self.rows), self.row_sizes)

    @functools.cached_property
    def row_entries(self) -> np.ndarray:
        """[rows, widest]: which Q-value lies at each place; `count` past the end of a short row."""
        places = np.arange(max(self.row_sizes))
        inside = places < np.array(self.row_sizes)[:, None]
        return np.where(inside, self.row_starts[:, None] + places, self.count)

    def as_rows(self, flat: Any, fill: Any = -np.inf, xp: Any = np) -> Any:
        """[..., count] as [..., rows, widest]."""
        if self.row_entries.size == self.count:
            return flat.reshape(*flat.shape[:-1], *self.row_entries.shape)
        filler = xp.full((*flat.shape[:-1], 1), fill, flat.dtype)
        return xp.concatenate([flat, filler], -1)[..., self.row_entries]

    def as_flat(self, rows: Any) -> Any:
        flat = rows.reshape(*rows.shape[:-2], self.row_entries.size)
        if self.row_entries.size == self.count:
            return flat
        return flat[..., np.flatnonzero(self.row_entries < self.count)]

    def best(self, q: Any, xp: Any = np) -> Any:
        return (self.as_rows(q, xp=xp) if self.in_rows else q).argmax(-1)

    def best_value(self, q: Any, xp: Any = np) -> Any:
        return self.as_rows(q, xp=xp).max(-1).mean(-1) if self.in_rows else q.max(-1)

    def by_row(self, indices: Any) -> Any:
        """[..., *index_shape] as [..., rows]."""
        return indices if self.in_rows else indices[..., None]

    def taken(self, indices: Any) -> Any:
        """Flags [..., count] for the Q-values that the actions choose."""
        return self.as_flat(self.by_row(indices)[..., None] == np.arange(max(self.row_sizes)))

    # The env's own form.

    @functools.cached_property
    def combinations(self) -> np.ndarray:
        """[count, dimensions]: the choice in each dimension, for each index of a joint table."""
        return np.indices(self.sizes).reshape(len(self.sizes), -1).T

    @functools.cached_property
    def each_values(self) -> list[tuple[Any, ...]]:
        listed = self.values or [()] * len(self.sizes)
        dimensions = zip(listed, self.starts, self.sizes, strict=True)
        return [own or tuple(range(at, at + size)) for own, at, size in dimensions]

    @functools.cached_property
    def all_values(self) -> np.ndarray:
        """Those of each dimension, end to end."""
        return np.concatenate(self.each_values)

    @functools.cached_property
    def value_starts(self) -> np.ndarray:
        return np.cumsum((0, *self.sizes[:-1]))

    def leaves(self) -> Iterator[tuple[Path, tuple[int, ...], str, slice]]:
        """Each array of an action: its path, shape and type, and its dimensions."""
        found: list[tuple[Path, tuple[int, ...], str]] = []
        _build(self._whole_form, lambda *leaf: found.append(leaf))
        start = 0
        for path, shape, dtype in found:
            yield path, shape, dtype, slice(start, start := start + math.prod(shape))

    def action(self, index: Index) -> Any:
        """What the env takes."""
        if self._is_discrete:
            return index + self.starts[0]
        if not self.shape:
            return self.values[0][index]
        if self.form:
            return self.actions(np.asarray(index))
        if self.in_rows:
            return self._typed_values[self.value_starts + index].reshape(self.shape)
        return self._table[index, ...].copy()

    def actions(self, indices: Any, xp: Any = np) -> Any:
        """The same for an array of indices."""
        choices = indices if self.in_rows else xp.asarray(self.combinations)[indices]
        values = xp.asarray(self.all_values)[self.value_starts + choices]
        places = {path: place for path, _, _, place in self.leaves()}

        def leaf(path: Path, shape: tuple[int, ...], dtype: str) -> Any:
            own = values[..., places[path]].reshape((*values.shape[:-1], *shape))
            if xp is not np:  # JAX computes in 32 bits.
                return own.astype("float32" if np.dtype(dtype).kind == "f" else "int32")
            own = own.astype(dtype)
            return own if own.dtype.kind == "f" else own[()]

        return _build(self._whole_form, leaf)

    def index(self, action: Any) -> Index:
        """A continuous action counts as the nearest bin."""
        refusal = InputError(f"The action {action!r} is not in the action space.")
        try:
            arrays = [_at(action, path) for path, *_ in self.leaves()] if self.form else [action]
            chosen = [value for array in arrays for value in np.ravel(array).tolist()]
            listed = self.values or [()] * len(self.sizes)
            choices = list(map(_choice, chosen, self.starts, self.sizes, listed))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise refusal from error
        if len(chosen) != len(self.sizes):
            raise refusal
        if self.in_rows:
            return choices
        return choices[0] if len(choices) == 1 else int(np.ravel_multi_index(choices, self.sizes))

    def names(self) -> list[str]:
        """Of each Q-value."""
        if not self.in_rows:
            return [f"action {self.action(index)}" for index in range(self.count)]
        return [f"{row}: {v:.3g}" for row, v in zip(self.row_of, self.all_values, strict=True)]

    # Masks.

    def allowed(self, mask: Any, lead: tuple[int, ...] = (), xp: Any = np) -> Any:
        """A flag for each Q-value. For a joint table, one for each dimension's own choices is
        expanded."""
        if isinstance(mask, Mapping) or (
            isinstance(mask, tuple | list) and self.shape and not lead and _is_nested(mask)
        ):
            mask = self._joined(mask, lead, xp)
        flags = xp.asarray(mask) != 0
        if flags.shape not in ((*lead, self.count), (*lead, sum(self.sizes))):
            problem = f"The action mask has shape {flags.shape}, not {(*lead, self.count)}."
            if self.in_rows and flags.shape == (*lead, joint := math.prod(self.sizes)):
                problem += f" For a flag for each combination, give max_joint_actions={joint}."
            raise BadValue(problem)
        if len(self.sizes) == 1 or self.in_rows:
            return flags
        return flags[..., self.mask_entries(flags.shape[-1])].all(-1)

    def mask_entries(self, length: int) -> np.ndarray:
        """For each Q-value, the entries of a mask of that length that must all be set."""
        # Where the two lengths agree, as for [2, 2], sb3-contrib's reading wins.
        if self.in_rows or length != sum(self.sizes):
            return np.arange(self.count)[:, None]
        return self.combinations + self.value_starts

    def stuck(self, allowed: Any, xp: Any = np) -> Any:
        """Flags the Q-values of each row in which nothing is allowed."""
        if not self.in_rows:
            return ~allowed.any(-1, keepdims=True)
        return ~self.as_rows(allowed, False, xp).any(-1)[..., self.row_of]

    def _joined(self, mask: Any, lead: tuple[int, ...], xp: Any) -> Any:
        """Of a mask in the form that Gymnasium's `sample` takes."""
        if not self.form:
            return xp.concatenate(mask)
        pieces: list[Any] = []
        for path, _, _, dimensions in self.leaves():
            try:
                own = _at(mask, path)
            except (KeyError, IndexError, TypeError) as error:
                raise BadValue(f"The action mask has no member {path}.") from error
            if own is None:
                own = xp.ones((*lead, sum(self.sizes[dimensions])))
            nested = isinstance(own, tuple | list) and not lead and _is_nested(own)
            pieces += own if nested else [own]
        return xp.concatenate([xp.asarray(piece) for piece in pieces], axis=-1)

    @property
    def _whole_form(self) -> Form:
        return self.form or ("leaf", self.shape, self.dtype)

    @functools.cached_property
    def _is_discrete(self) -> bool:
        return not (self.shape or self.values)

    @functools.cached_property
    def _typed_values(self) -> np.ndarray:
        return self.all_values.astype(self.dtype)

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return self.actions(np.arange(self.count))


def _build(form: Form, leaf: Callable[..., Any], path: Path = ()) -> Any:
    if form[0] == "leaf":
        return leaf(path, *form[1:])
    members = {key: _build(member, leaf, (*path, key)) for key, member in form[1]}
    return members if form[0] == "dict" else tuple(members.values())


def _at(nested: Any, path: Path) -> Any:
    return functools.reduce(lambda outer, key: outer[key], path, nested)


def _is_nested(mask: Any) -> bool:
    return mask[0] is None or isinstance(mask[0], tuple | list | Mapping) or np.ndim(mask[0]) > 0


def _choice(value: Any, start: int, size: int, values: tuple[Any, ...]) -> int:
    if not values:
        return range(start, start + size).index(value)
    if value in values:
        return values.index(value)
    if not values[0] <= value <= values[-1]:
        raise ValueError(value)
    return int(np.abs(np.subtract(values, value)).argmin())
