"""A row of a log as an observation: its columns by name or in order, and its categories."""

import dataclasses
import functools
import math
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from dqnx.errors import BadValue, nearest


@dataclasses.dataclass(frozen=True)
class LogForm:
    """How a log was read, as the keywords of `Dataset.read`. None leaves the usual name."""

    episode: str | None = None
    action: tuple[str, ...] | None = None
    reward: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    probability: str | None = None
    observation: tuple[str, ...] | None = None
    mask: tuple[str, ...] | None = None
    categories: tuple[str, ...] | None = None
    choices: tuple[tuple[str, ...], ...] | None = None
    ends: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @classmethod
    def keywords(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]


def folded(word: Any) -> str:
    """What two spellings of a name or a category have in common."""
    return " ".join(unicodedata.normalize("NFKC", str(word)).casefold().split())


def column_names(path: tuple[Any, ...], size: int) -> list[str]:
    """Those of one leaf of an observation."""
    keys = path if path and isinstance(path[0], str) else ("observation", *path)
    stem = ".".join(map(str, keys))
    return [stem] if size == 1 else [f"{stem}_{entry}" for entry in range(size)]


def pick(row: Any, name: str, shape: tuple[int, ...], place: int, width: int) -> Any:
    """One column of a row, or of a batch. In order, it begins at `place` among `width` values."""
    size = math.prod(shape)
    if hasattr(row, "keys"):
        return row[name] if name in row else _by_other_name(row, name, size)
    values = _in_order(row)
    if values.shape[-1:] != (width,):
        if values.size != width and width > 1:
            raise BadValue(f"A row has {width} values, and this has shape {values.shape}.")
        values = values.reshape(width) if values.size == width else values[..., None]
    return values[..., place : place + size].reshape((*values.shape[:-1], *shape))


def codes_of(values: Any, categories: tuple[Any, ...], name: str) -> Any:
    """Each value's place among the categories. A number that is not among them gets the place
    after the last, since an env may well reach a state that the log lacks."""
    if isinstance(categories[0], str):
        words = np.asarray(values, object)
        known = map(_Codes(categories, name).__getitem__, words.ravel().tolist())
        return np.fromiter(known, np.int32, words.size).reshape(words.shape)
    numbers = numbers_of(values, name)
    xp = numbers.__array_namespace__()  # JAX's, for a compiled env
    if xp is np and np.isnan(numbers).any():
        raise BadValue(f"{name} is NaN.")
    known = xp.asarray(_as_array(categories))
    places = xp.minimum(xp.searchsorted(known, numbers), len(known) - 1)
    return xp.where(known[places] == numbers, places, len(known))


def numbers_of(values: Any, name: str) -> Any:
    """A row that also holds words is an array of objects, and one from a file is all text."""
    if hasattr(values, "__array_namespace__") and values.dtype.kind in "biuf":
        return values
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise BadValue(f"{name} is not a number: {error}") from error


class _Codes(dict):
    """Folds each spelling only once."""

    def __init__(self, words: tuple[str, ...], name: str):
        self.words, self.name = words, name

    def __missing__(self, word: Any) -> int:
        code = _places(self.words).get(folded(word))
        if code is None:
            hint = nearest(str(word), self.words) or f" It knows {listed(self.words)}."
            raise BadValue(f"{self.name} is {word!r}, which the agent's log never had.{hint}")
        self[word] = code
        return code


def listed(names: Any, most: int = 12) -> str:
    return ", ".join(map(repr, list(names)[:most])) + ", ..." * (len(names) > most)


@functools.lru_cache(maxsize=256)
def _places(words: tuple[str, ...]) -> dict[str, int]:
    return {folded(word): place for place, word in enumerate(words)}


_as_array = functools.lru_cache(maxsize=256)(np.array)


def _in_order(row: Any) -> Any:
    if isinstance(row, tuple) and len({np.shape(leaf) for leaf in row}) > 1:
        return np.concatenate([np.ravel(leaf) for leaf in row])  # an env's Tuple of arrays
    return row if hasattr(row, "reshape") else np.asarray(row, object)


def _by_other_name(row: Any, name: str, size: int) -> Any:
    cells = {folded(key): row[key] for key in row.keys()}  # noqa: SIM118
    if folded(name) in cells:
        return cells[folded(name)]
    cells = dict(_spread(row, ())) | dict(_spread(row, ("observation",))) | cells
    wanted = [folded(column) for column in column_names((name,), size)]
    if not cells.keys() >= set(wanted):
        hint = nearest(name, map(str, row.keys()))
        raise BadValue(f"The column {name!r} is missing from the row.{hint}")
    return np.stack([cells[key] for key in wanted], -1) if size > 1 else cells[wanted[0]]


def _spread(observation: Any, path: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """An env's Dict observation, in the columns that `record` gives it."""
    if hasattr(observation, "keys") or isinstance(observation, tuple):
        keyed = enumerate(observation) if isinstance(observation, tuple) else observation.items()
        for key, member in keyed:
            yield from _spread(member, (*path, key))
    else:
        values = np.ravel(observation)
        yield from zip(map(folded, column_names(path, len(values))), values, strict=True)
