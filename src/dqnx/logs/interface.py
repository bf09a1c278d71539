"""The spaces of a log, which follow from its values unless they were given."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from dqnx.errors import InputError
from dqnx.logs.log import Log
from dqnx.settings import Settings
from dqnx.spaces import Actions, Layout, Part
from dqnx.spaces.interface import Interface
from dqnx.spaces.reading import MASK_KEYS, MOST_ONE_HOT, ReadAs
from dqnx.spaces.rows import folded, listed

# An action column with more different numbers than this is cut into bins.
MOST_AMOUNTS, MOST_WHOLE_AMOUNTS = 64, 4096


class LogInterface(Interface):
    def __init__(self, log: Log):
        self.log = log
        self._observations, masks = log.episodes.seen
        self.masked = masks is not None
        self.first_mask = masks[0] if self.masked else None
        self.first_observation = jax.tree.map(_first_row, self._observations)
        self.observation_space, self.action_space = log.observation_space, log.action_space
        if self.observation_space is None:
            self.observation_space = _space_of(self._observations)
        if self.action_space is None:
            self.action_space = self._action_space()

    def parts(self, read_as: ReadAs = None) -> tuple[Part, ...]:
        parts = super().parts(read_as)
        if self.log.observation_space is not None:
            return parts
        sizes = [self._observations[name][:1].size for name in self.log.columns]
        places = dict(zip(self.log.columns, np.cumsum([0, *sizes]).tolist(), strict=False))
        alone = read_as is None and [part.size for part in parts if not part.is_mask] == [1]
        read = []
        for part in parts:
            values = part.find_in(self._observations)
            if places:
                part = dataclasses.replace(part, place=places[str(part.path[0])], width=sum(sizes))
            if values.dtype == object or (part.role == "symbols" and part.size == 1):
                read.append(_as_categories(part, values))
                continue
            read.append(part)
            # It may count something, or only name the state, so it is shown in both ways.
            if alone and part.size == 1 and _are_few_and_whole(values):
                read.append(_as_categories(part, values))
        return tuple(read)

    def layout(self, s: Settings, parts: tuple[Part, ...] | None = None) -> Layout:
        layout = dataclasses.replace(super().layout(s, parts), log=self.log.form)
        if self.log.action_space is not None:
            return layout
        return dataclasses.replace(layout, actions=self._in_own_words(layout.actions))

    def _in_own_words(self, actions: Actions) -> Actions:
        binned = actions.values or [()] * len(actions.sizes)
        values = [own or bins for own, bins in zip(self._choices, binned, strict=True)]
        kinds = [_kind(each) for each in values]
        form: tuple[Any, ...] = ()
        if "object" in kinds and len(kinds) > 1:
            form = "tuple", tuple(enumerate(("leaf", (), kind) for kind in kinds))
        counts_up = [_kind(v) == "int64" and v == (*range(v[0], v[0] + len(v)),) for v in values]
        return dataclasses.replace(
            actions,
            starts=tuple(v[0] if up else 0 for v, up in zip(values, counts_up, strict=True)),
            shape=(len(values),) if len(values) > 1 else (),
            dtype=np.result_type(*kinds).name,
            values=() if all(counts_up) else tuple(values),
            form=form,
        )

    def _action_space(self) -> Any:
        members = [
            spaces.Discrete(len(own))
            if own
            else spaces.Box(column.min(), column.max(), (), np.float64)
            for own, column in zip(self._choices, self.log.episodes.action.T, strict=True)
        ]
        return spaces.Tuple(members)

    @functools.cached_property
    def _choices(self) -> list[tuple[Any, ...]]:
        """Those of each action column, or none for one that is continuous. An action that was
        never logged has no value to learn, so it is not among them unless it was listed."""
        found = [_distinct(column) for column in self.log.episodes.action.T]
        if (given := self.log.form.choices) is not None:
            if len(given) != len(found):
                raise InputError(f"choices needs a list for each of the {len(found)} actions.")
            return [*map(_listed_choices, given, found)]
        masks = [self.first_mask] if self.masked else []
        masks += [self.first_observation[key] for key in MASK_KEYS if key in self.log.columns]
        if masks and all(_kind(own) == "int64" and own[0] >= 0 for own in found):
            width = masks[0].size  # A mask's flags count from action 0.
            found = [(*range(width if len(found) == 1 else own[-1] + 1),) for own in found]
        sizes = [*map(len, found)]
        if masks and masks[0].size not in (sum(sizes), math.prod(sizes)):
            raise InputError(
                f"In {self.log.name}: The mask has {masks[0].size} flags, and the actions are "
                f"{listed(found)}. List all actions in the mask's order with choices= (--choices)."
            )
        return [() if _is_continuous(own) else own for own in found]


def _is_continuous(distinct: tuple[Any, ...]) -> bool:
    most = {"object": math.inf, "int64": MOST_WHOLE_AMOUNTS, "float64": MOST_AMOUNTS}
    return len(distinct) > most[_kind(distinct)]


def _distinct(values: np.ndarray) -> tuple[Any, ...]:
    """In rising order."""
    if isinstance(values.flat[0], str):
        words = {folded(word): word for word in sorted(set(values.flat), reverse=True)}
        return tuple(words[key] for key in sorted(words))
    return _plain(np.unique(values.astype(float)))


def _plain(numbers: np.ndarray) -> tuple[Any, ...]:
    """As ints if all are whole."""
    return tuple((numbers if (numbers % 1).any() else numbers.astype(int)).tolist())


def _kind(values: tuple[Any, ...]) -> str:
    return {str: "object", int: "int64", float: "float64"}[type(values[0])]


def _listed_choices(given: tuple[str, ...], found: tuple[Any, ...]) -> tuple[Any, ...]:
    if len({*map(folded, given)}) < len(given):
        raise InputError(f"choices lists an action twice: {listed(given)}.")
    if _kind(found) == "object":
        return given
    try:
        numbers = np.array(given).astype(float)
    except ValueError as error:
        raise InputError(f"The logged actions are numbers, and choices has {given}.") from error
    return _plain(numbers)


def _are_few_and_whole(values: np.ndarray) -> bool:
    return not (values % 1).any() and len(np.unique(values)) < MOST_ONE_HOT


def _as_categories(part: Part, values: np.ndarray) -> Part:
    categories = _distinct(values)
    return Part(
        part.path,
        "symbols",
        part.shape,
        "object" if _kind(categories) == "object" else part.dtype,
        starts=(0,) * part.size,
        sizes=(len(categories) + 1,) * part.size,
        categories=categories,
        place=part.place,
        width=part.width,
    )


def _first_row(values: np.ndarray) -> np.ndarray:
    return np.zeros(values.shape[1:]) if values.dtype == object else values[0]


def _space_of(values: Any) -> Any:
    if isinstance(values, dict):
        return spaces.Dict({key: _space_of(member) for key, member in values.items()})
    shape, dtype = values.shape[1:], values.dtype
    if dtype.kind in "Ob":
        return spaces.Box(0, 1, shape, np.uint8)
    # A dark picture is still on the scale of a byte.
    high = 255 if dtype == np.uint8 and values.max() > 1 else values.max()
    return spaces.Box(min(values.min(), 0), max(high, 0), shape, dtype.type)
