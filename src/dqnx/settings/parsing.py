"""Turns what users type, in Python, on the command line or in a file, into checked values."""

import math
import numbers
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from dqnx.errors import InputError, nearest
from dqnx.settings.declaration import DECLARED, TWINS
from dqnx.settings.env_kwargs import parse_keywords

_STABLE_BASELINES = {
    "total_timesteps": "steps",
    "n_timesteps": "steps",
    "n_envs": "num_envs",
    "exploration_initial_eps": "epsilon_start",
    "exploration_final_eps": "epsilon_end",
    "exploration_fraction": "epsilon_steps (that fraction times steps)",
    "policy_kwargs": "net_arch, or network= for a torso of your own",
    "policy": "no such setting: the network follows from the observation space",
    "tensorboard_log": "tensorboard",
    "eval_freq": "eval_every",
    "n_eval_episodes": "eval_episodes",
    "n_quantiles": "quantiles",
    "verbose": "progress= (--quiet on the command line)",
    "device": "no such setting: it uses JAX's default device (see JAX_PLATFORMS)",
    "optimize_memory_usage": "no such setting: replay always keeps each observation once",
    "replay_buffer_class": "prioritized or n_steps",
}
# Thousands in one country, and decimals in another.
_GROUPED = r"[1-9]\d{0,2}([.,]\d{3})+"
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


class Decimal(float):
    """A number from a file that remembers how it was written."""

    def __init__(self, text: str):
        self.text = text


def parse_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks each name and value by itself. A twin that `given` replaces comes back as None."""
    parsed: dict[str, Any] = {}
    for spelling, value in given.items():
        name = setting_name(spelling)
        if name in parsed:
            raise InputError(f"The setting {name} is given twice.")
        parsed[name] = parse_value(name, value)
    for pair in TWINS:
        if all(name not in parsed for name in pair):
            continue
        named = [name for name in pair if parsed.get(name) is not None]
        if len(named) == 2:
            raise InputError(f"Give {pair[0]} or {pair[1]}, not both.")
        for name in pair:
            parsed.setdefault(name, None)
            if not named:
                del parsed[name]
    return parsed


def refuse_foreign_name(name: str) -> None:
    if name in _STABLE_BASELINES:
        raise InputError(f"{name} is Stable-Baselines3's name; dqnx has {_STABLE_BASELINES[name]}.")


def setting_name(spelling: str) -> str:
    name = spelling.strip().lower().replace("-", "_")
    refuse_foreign_name(name)
    if name not in DECLARED:
        raise InputError(f"There is no setting {spelling!r}.{nearest(name, DECLARED)}")
    return name


def parse_value(name: str, value: Any) -> Any:
    kind: Any = DECLARED[name].type
    unset = value is None or (isinstance(value, str) and value.strip().lower() == "none")
    if isinstance(kind, types.UnionType):
        if unset:
            return None
        kind = typing.get_args(kind)[0]
    if name == "read_as":
        return _roles(value)
    origin = typing.get_origin(kind)
    if origin is dict:
        return {} if unset else parse_keywords(name, value)
    if origin is tuple:
        return _layers(name, value, width=3 if typing.get_args(kind)[0] is not int else 1)
    if origin is Literal:
        return _choice(name, value, typing.get_args(kind))
    if kind is bool:
        return _boolean(name, value)
    rules = DECLARED[name].metadata
    if unset and rules["off_at_0"]:
        return kind(0)
    return parse_number(name, value, kind, rules["low"], rules["high"], rules["positive"])


def parse_number(
    name: str, value: Any, kind: type, low: float, high: float, positive: bool = False
) -> Any:
    number, text = value, value.text if isinstance(value, Decimal) else value
    if kind is int and isinstance(text, str) and re.fullmatch(_GROUPED, text.strip()):
        digits = re.sub(r"\D", "", text)
        raise InputError(f"{name} is {text}, which is ambiguous. Write {digits} if that is meant.")
    if isinstance(value, str):
        try:
            number = int(value) if value.strip().isdigit() else float(value)
        except ValueError:
            number = None
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise InputError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(number):
        raise InputError(f"{name} must be finite, not {value!r}.")
    if kind is int and number % 1:
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not low <= float(number) <= high or (positive and number == 0):
        lower = "above 0" if positive else f"at least {low:,}"
        raise InputError(f"{name} must be {lower} and at most {high:,}, not {value!r}.")
    return kind(number)


def _boolean(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in BOOLEANS:
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return BOOLEANS[word]


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    word = str(value).strip().lower()
    if word not in choices:
        listed = ", ".join(choices)
        raise InputError(f"{name} must be one of {listed}, not {value!r}.{nearest(word, choices)}")
    return word


def _layers(name: str, value: Any, width: int) -> tuple[Any, ...]:
    if isinstance(value, str):
        if grouped := re.search(r"\b\d{1,3},0\d\d\b", value):
            raise InputError(f"{name} has {grouped[0]}. Write sizes without a thousands separator.")
        value = [word for word in re.split(r"[\s,x×\[\]()]+", value) if word]
    flat = np.ravel(np.array(value, dtype=object))
    sizes = [parse_number(f"Each entry of {name}", v, int, 1, 1 << 30) for v in flat]
    if width == 1:
        return tuple(sizes)
    if len(sizes) % width:
        raise InputError(f"{name} needs channels, kernel and stride for each layer, not {value!r}.")
    return tuple(tuple(sizes[i : i + width]) for i in range(0, len(sizes), width))


def _roles(value: Any, prefix: str = "") -> Any:
    """One word, or a word for each key. The keys of nested spaces are joined with dots."""
    if not isinstance(value, Mapping) and not re.search("[={]", str(value)):
        return _choice("read_as", value, ("numbers", "symbols", "image"))
    roles: dict[str, str] = {}
    for key, member in parse_keywords("read_as", value).items():
        role = _roles(member, f"{prefix}{key}.")
        roles |= role if isinstance(role, dict) else {f"{prefix}{key}": role}
    return roles
