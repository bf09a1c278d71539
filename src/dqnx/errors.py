"""The ways in which a call can end badly, and helpers that word them."""

import difflib
import importlib
import re
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Something the user gave cannot work. The command exits with status 2."""


class RunError(RuntimeError):
    """A run failed after it began. The command exits with status 1."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run. `run` is what it had reached."""

    run: Any = None


class Uncovered(InputError):
    """A log cannot support an estimate. It hardly covers this `share` of the agent's steps."""

    share = 1.0


class BadValue(InputError):
    """An observation, reward or mask holds a value that would corrupt learning."""

    env = 0

    def in_env(self, index: int, when: str = "") -> "BadValue":
        located = BadValue(f"env {index}{when}: {self}")
        located.env = index
        return located


class NotFinite(BadValue):
    """That value is NaN, or infinite."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[matches[0]]!r}?" if matches else ""


def missing_extra(what: str, extra: str) -> InputError:
    command = f'pip install ".[{extra}]" in the dqnx source folder'
    if packages := _packages_of(extra):
        command = "pip install " + " ".join(f'"{name}"' for name in packages) + f" (or {command})"
    return InputError(f"{what} needs the extra dqnx[{extra}]. Run: {command}")


def _packages_of(extra: str) -> list[str]:
    """For an install from a wheel or a URL, which has no source folder."""
    from importlib import metadata

    try:
        needs = metadata.requires("dqnx") or []
    except metadata.PackageNotFoundError:
        return []
    found = (re.fullmatch(rf"(.*?) *; *extra == ['\"]{extra}['\"]", need) for need in needs)
    return [match[1] for match in found if match]


def import_extra(module: str, extra: str, what: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(what, extra) from error
