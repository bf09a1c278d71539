"""Settings as TOML."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from dqnx.errors import InputError
from dqnx.settings import env_kwargs
from dqnx.settings.declaration import DECLARED, Settings
from dqnx.settings.parsing import Decimal, parse_settings

_GROUPS = {field.metadata["group"] for field in DECLARED.values()}
# Format 1 wrote no preset, and at least this many settings. Nobody types as many.
_WRITTEN_BY_FORMAT_1 = 59
_TOML_CURES = {
    r"[“”‘’„]": 'Use plain quotes: "like this".',
    r"\xa0": "Replace its no-break space with a plain one.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*-?\d+,\d": "Write a decimal with a point (0.95), and thousands as 100_000 or 100000.",
    r"=\s*-?\.\d": "Put a 0 before the point.",
    r"=\s*[A-Za-z]": 'Put a word in quotes: "like this".',
    r"^[^=]*:": "Write name = value.",
}


def read_config(path: str | Path) -> tuple[str | None, dict[str, Any]]:
    """The preset that a file names, if any, and its checked settings."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        table = tomllib.loads(text, parse_float=Decimal)
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_cure(text, error)}") from error
    try:
        flat = _flattened(table)
        preset = flat.pop("preset", "plain" if len(flat) >= _WRITTEN_BY_FORMAT_1 else None)
        return preset, _parse_stored(flat)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def to_toml(settings: Settings) -> str:
    """Every setting that has a value, in a form that `read_config` takes back. Under the plain
    preset, whatever a later release adds stays off."""
    values = {name: value for name, value in storable(settings).items() if value is not None}
    values = {"preset": "plain"} | values
    try:
        return tomli_w.dumps(values)
    except TypeError:  # TOML has no null, which env_kwargs may hold
        return tomli_w.dumps(values | {"env_kwargs": json.dumps(values["env_kwargs"])})


def storable(settings: Settings) -> dict[str, Any]:
    return settings.as_dict() | {"env_kwargs": env_kwargs.to_stored(settings.env_kwargs)}


def restore_settings(stored: dict[str, Any]) -> Settings:
    """Takes back what `storable` gave. A setting that came later is off."""
    return Settings(**_parse_stored(stored))


def _parse_stored(stored: dict[str, Any]) -> dict[str, Any]:
    parsed = parse_settings(stored)
    if "env_kwargs" in parsed:
        # Through JSON, its numbers become plain floats again.
        plain = json.loads(json.dumps(parsed["env_kwargs"], default=str))
        parsed["env_kwargs"] = env_kwargs.from_stored(plain)
    return parsed


def _flattened(table: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        grouped = key.strip().lower() in _GROUPS and isinstance(value, dict)
        for spelling, member in (value if grouped else {key: value}).items():
            name = "preset" if spelling.strip().lower() == "preset" else spelling
            if name in flat:
                raise InputError(f"The setting {name} is given twice.")
            flat[name] = member
    return flat


def _cure(text: str, error: tomllib.TOMLDecodeError) -> str:
    """The line at fault, and what people usually meant by it."""
    number, lines = re.search(r"line (\d+)", str(error)), text.split("\n")
    line = lines[int(number[1]) - 1 if number else -1].partition("#")[0].strip()
    cures = (cure for pattern, cure in _TOML_CURES.items() if re.search(pattern, line))
    return f" The line is {line!r}. {next(cures, '')}".rstrip() if line else ""
