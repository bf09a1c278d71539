"""The versions of dqnx's files, and the one place where an older one is brought up to date.

A change to what is stored raises `FORMAT` and adds its steps here. Three changes need neither:
a new setting, a new field of a `Part`, and a new log column, if their defaults mean "as before".
"""

import json
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from dqnx.errors import InputError

FORMAT = 2
Tensors = dict[str, np.ndarray]
Facts = dict[str, Any]


def check_format(path: Path, version: Any) -> None:
    if not str(version).isdigit():
        raise InputError(f"{path} is damaged: it has no format version.")
    if int(version) > FORMAT:
        raise InputError(
            f"{path} was written by a newer dqnx (format {version}; this one reads up to "
            f"{FORMAT}). Upgrade dqnx."
        )


def upgrade(path: Path, kind: str, version: Any, tensors: Tensors, facts: Facts) -> None:
    """Changes the contents of a file in place. A JSON file has only facts."""
    check_format(path, version)
    for old in range(int(version), FORMAT):
        if step := _STEPS.get((kind, old)):
            step(tensors, facts)


def defaults_1(preset: str, kind: str) -> dict[str, Any] | None:
    """A preset as it was, if it has changed since. A study of format 1 does not say which of its
    settings were given, so it takes these to tell whether a command is still the same."""
    table = json.loads((resources.files(__package__) / "format_1_defaults.json").read_bytes())
    return table.get(f"{preset} {kind}")


def env_kwargs_1(stored: Any) -> Any:
    """Stored `env_kwargs` as format 1 had them: with no objects, and lists for tuples."""
    if isinstance(stored, list):
        return [*map(env_kwargs_1, stored)]
    if not isinstance(stored, dict):
        return stored
    if "$tuple" in stored:
        return env_kwargs_1(stored["$tuple"])
    kept = (key for key, v in stored.items() if not (isinstance(v, dict) and "$object" in v))
    return {key: env_kwargs_1(stored[key]) for key in kept}


def _checkpoint_1(tensors: Tensors, facts: Facts) -> None:
    """Format 2 counts how far each number lies from a typical one, and keeps the frame that a
    `Learner` has acted on."""
    if "choices" in tensors:
        tensors["acted_on"] = np.zeros(0, np.uint8)
    if (mean := tensors.get("core.policy.scaling.inputs.numbers.mean")) is not None:
        tensors["core.training.distances.begun"] = np.zeros((), bool)
        tensors["core.training.distances.centre"] = np.zeros_like(mean)
        tensors["core.training.distances.counts"] = np.zeros((len(mean), 64), np.float32)


def _study_1(tensors: Tensors, facts: Facts) -> None:
    """Format 1 kept only each row's resolved settings, with the names of its code among them."""
    rows = {}
    for name in list(facts):
        row = facts.pop(name)
        code = ("env", "eval_env", "init", "network", "target", "exploration")
        names = {key: row.pop(key) for key in code if key in row}
        rows[name] = {"names": names, "settings": row}
    facts["rows"] = rows


_STEPS: dict[tuple[str, int], Callable[[Tensors, Facts], None]] = {
    ("checkpoint", 1): _checkpoint_1,
    ("study", 1): _study_1,
}
