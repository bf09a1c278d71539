"""Settings as TOML."""

import json
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from dqnx.errors import InputError
from dqnx.settings.declaration import DECLARED, Settings
from dqnx.settings.parsing import parse_settings

_GROUPS = {field.metadata["group"] for field in DECLARED.values()}


def read_config(path: str | Path) -> tuple[str | None, dict[str, Any]]:
    """The preset that a file names, if any, and its checked settings."""
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    preset = table.pop("preset", None)
    try:
        for group in sorted(_GROUPS):
            if isinstance(table.get(group), dict):
                members = table.pop(group)
                if twice := sorted(members.keys() & table.keys()):
                    raise InputError(f"The setting {twice[0]} is given twice.")
                table |= members
        return preset, parse_settings(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def to_toml(settings: Settings) -> str:
    """Every setting that has a value, in a form that `read_config` takes back."""
    values = {name: value for name, value in storable(settings).items() if value is not None}
    try:
        return tomli_w.dumps(values)
    except TypeError:  # TOML has no null, which env_kwargs may hold
        return tomli_w.dumps(values | {"env_kwargs": json.dumps(values["env_kwargs"])})


def storable(settings: Settings) -> dict[str, Any]:
    """The settings without those env_kwargs that are objects, which no file may hold."""
    kept = {key: value for key, value in settings.env_kwargs.items() if _is_data(value)}
    return settings.as_dict() | {"env_kwargs": kept}


def restore_settings(stored: dict[str, Any]) -> Settings:
    """Takes back what `storable` gave."""
    return Settings(**parse_settings(stored))


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_data(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return isinstance(value, str | int | float | None)
