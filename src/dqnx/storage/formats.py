"""The versions of dqnx's files, and the one place where an older one is brought up to date.

A change to what is stored raises `FORMAT` and adds its steps here. Three changes need neither:
a new setting, a new field of a `Part`, and a new log column, if their defaults mean "as before".
"""

import json
import re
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
            step(path, tensors, facts)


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


# Where each tensor of a format 1 checkpoint went. The first pattern that matches counts.
_PLACES_1 = {
    r"core\.policy\.clues": "state.published.knowledge.own",
    r"core\.policy": "state.published.policy",
    r"core\.acting\.clues": "feed.stepper.acting.knowledge.own",
    r"core\.acting": "feed.stepper.acting.policy",
    r"core\.pending": "feed.stepper.pending",
    r"core\.training\.target_updates": "state.learner.target.moves",
    r"core\.training\.target": "state.learner.target.weights",
    r"core\.training\.running_returns": "state.learner.tracked.running_returns",
    r"core\.training": "state.learner",
    r"core": "state",
    r"driver": "feed",
    r"stack": "feed.lanes.0.stack",
}


def _checkpoint_1(path: Path, tensors: Tensors, facts: Facts) -> None:
    """Format 2 keeps the actor's state apart from the learner's, and adds to both."""
    for name in list(tensors):
        for old, new in _PLACES_1.items():
            if re.match(rf"{old}\b", name):
                tensors[re.sub(old, new, name, count=1)] = tensors.pop(name)
                break
    if "state.published.knowledge.own" in tensors:  # Actions were held.
        tensors["state.memory.own"] = tensors.pop("state.memory")
    facts["endings"] = []

    # The count of updates followed from the steps, by the settings in the run's manifest.
    s = json.loads((path.parents[1] / "run.json").read_bytes())["settings"]
    skipped = max(s["learning_starts"] - 1, 0) // s["train_freq"]
    blocks = max(int(tensors["state.learner.replay.step_count"]) // s["train_freq"] - skipped, 0)
    tensors["state.learner.updates"] = np.array(blocks * s["gradient_steps"], np.int32)

    mean = tensors.get("state.published.policy.scaling.inputs.numbers.mean")
    if mean is not None:
        distances = "state.learner.tracked.distances"
        tensors[f"{distances}.begun"] = np.zeros((), bool)
        tensors[f"{distances}.centre"] = np.zeros_like(mean)
        tensors[f"{distances}.counts"] = np.zeros((len(mean), 64), np.float32)

    if "choices" in tensors:  # a Learner
        tensors["feed.draws"], tensors["feed.lanes.0.greedy"] = tensors.pop("choices")
        for name in "acted_on", "ended_at", "waiting":
            tensors[f"feed.lanes.0.{name}"] = np.zeros(0, np.uint8)
        tensors["feed.known_starts"], facts["vectorized"] = np.zeros(0, np.uint32), False


def _study_1(path: Path, tensors: Tensors, facts: Facts) -> None:
    """Format 1 kept only each row's resolved settings, with the names of its code among them."""
    rows = {}
    for name in list(facts):
        row = facts.pop(name)
        code = ("env", "eval_env", "init", "network", "target", "exploration")
        names = {key: row.pop(key) for key in code if key in row}
        rows[name] = {"names": names, "settings": row}
    facts["rows"] = rows


_STEPS: dict[tuple[str, int], Callable[[Path, Tensors, Facts], None]] = {
    ("checkpoint", 1): _checkpoint_1,
    ("study", 1): _study_1,
}
