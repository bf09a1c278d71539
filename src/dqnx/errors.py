"""The ways in which a call can end badly, and helpers that word them."""

import difflib
import importlib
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
    return InputError(
        f"{what} needs the extra dqnx[{extra}]. "
        f'In the dqnx source folder, run: pip install ".[{extra}]"'
    )


def import_extra(module: str, extra: str, what: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(what, extra) from error
