"""`env_kwargs` as people type them, and as files hold them.

JSON and TOML know no tuple and no object. So a tuple is stored as `{"$tuple": [...]}`, and an
object as `{"$object": "its type"}`, which must be given again before an env is made.
"""

import ast
import contextlib
import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dqnx.errors import InputError

_TUPLE, _OBJECT = "$tuple", "$object"


@dataclasses.dataclass(frozen=True)
class Absent:
    """Stands for an object that a file could not hold."""

    kind: str


def parse_keywords(name: str, value: Any) -> dict[str, Any]:
    """A mapping, a JSON object, or words of the form key=value."""
    if isinstance(value, str) and value.strip().startswith("{"):
        value = _literal(value.strip())
    if isinstance(value, Mapping):
        return dict(value)
    text = str(value).strip()
    pairs = [word.partition("=") for word in re.split(r"[\s,]+(?=[\w.]+=)", text) if word]
    if not all(re.fullmatch(r"[\w.]+", key) and sign for key, sign, _ in pairs):
        raise InputError(f"{name} must be a JSON object or key=value pairs, not {value!r}.")
    return {key: _literal(word) for key, _, word in pairs}


def to_stored(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _tagged(value) if _is_data(value) else {_OBJECT: _kind(value)}
        for key, value in kwargs.items()
    }


def from_stored(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: _untagged(value) for key, value in stored.items()}


def objects_in(kwargs: dict[str, Any]) -> list[str]:
    return sorted(key for key, value in kwargs.items() if not _is_data(value))


def check_present(kwargs: dict[str, Any]) -> None:
    if absent := sorted(key for key, value in kwargs.items() if isinstance(value, Absent)):
        raise InputError(
            f"env_kwargs={{{', '.join(absent)}}} held objects, which no file can. "
            "Give those again with env_kwargs=... or --env-kwargs."
        )


def _literal(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    if text in ("True", "False", "None") or text[:1] in ("(", "[", "{"):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(text)
    return text


def _is_data(value: Any) -> bool:
    """Whether a file gives an equal value back. A subclass, such as an enum, would not be."""
    if type(value) is dict:
        plain_keys = all(type(key) is str and key not in (_TUPLE, _OBJECT) for key in value)
        return plain_keys and all(map(_is_data, value.values()))
    if type(value) in (list, tuple):
        return all(map(_is_data, value))
    return value is None or type(value) in (str, int, float, bool, np.float64)


def _kind(value: Any) -> str:
    return value.kind if isinstance(value, Absent) else type(value).__name__


def _tagged(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tagged(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [*map(_tagged, value)]
        return items if isinstance(value, list) else {_TUPLE: items}
    return float(value) if isinstance(value, np.float64) else value


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_untagged, value)]
    if not isinstance(value, dict):
        return value
    if value.keys() == {_TUPLE}:
        return tuple(map(_untagged, value[_TUPLE]))
    return Absent(str(value[_OBJECT])) if value.keys() == {_OBJECT} else from_stored(value)
