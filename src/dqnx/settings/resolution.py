"""Lays a user's settings over a preset, and refuses combinations that have no meaning."""

import dataclasses
import json
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from dqnx.errors import InputError, nearest
from dqnx.settings.declaration import DECLARED, MAX_STEPS, TWINS, Settings
from dqnx.settings.features import FEATURES, feature_defaults
from dqnx.settings.parsing import parse_value
from dqnx.settings.presets import (
    ATARI,
    ATARI_DEFAULT,
    LARGE_BOARD_DEFAULT,
    PRESETS,
    SLOW_LEARNING,
    SLOW_RUN,
    Kind,
    Values,
)

# A run says its budget in any case.
_BUDGET = ("steps", "auto_stop")
MOST_UNASKED_WORKERS = 64


@dataclasses.dataclass(frozen=True)
class Task:
    """All that defaults may depend on."""

    kind: Kind
    atari: bool = False
    one_copy: bool = False  # the user gave an instance
    shared: bool = False  # copies in one process disturb each other
    own_order: bool = False  # every new copy plays the same episodes, whatever their seeds
    large_board: bool = False
    continuous: bool = False  # actions
    dimensions: int = 1  # of an action
    joint_masks: bool = False  # with a flag for each combination of those
    goals: bool = False
    seats: int = 0  # of a game
    players: str = "alone"  # as its rewards show
    compiled_game: bool = False
    slow: bool = False  # a step takes milliseconds
    workers: int = 0  # the most that would make it quicker
    on_cluster: bool = False


def check_preset(preset: str | None) -> str:
    name = "default" if preset is None else str(preset).strip().lower()
    if name not in PRESETS:
        known = ", ".join(PRESETS)
        raise InputError(
            f"There is no preset {preset!r}; there are {known}.{nearest(name, PRESETS)}"
        )
    return name


def resolve(
    task: Task, preset: str | None, given: Mapping[str, Any], as_it_was: Values | None = None
) -> Settings:
    """`given` has been through `parse_settings`. `as_it_was` stands in for the preset's values."""
    _check_copies(task, given)
    settings = Settings(**_layered(task, preset, given, as_it_was))
    _check(settings, task)
    return settings


def retasked(s: Settings, was: Task, now: Task, preset: str, given: Mapping[str, Any]) -> Settings:
    """`s`, which was resolved for one task, with whatever would differ for the other."""
    before, after = (_layered(task, preset, given) for task in (was, now))
    return dataclasses.replace(s, **{n: v for n, v in after.items() if v != before[n]})


def with_workers(s: Settings, workers: Any) -> Settings:
    return dataclasses.replace(s, workers=parse_value("workers", workers))


def side_effects(
    task: Task, preset: str | None, given: Mapping[str, Any], settings: Settings
) -> tuple[str, ...]:
    """A sentence for what the env's slowness has changed, and one for each setting that was not
    given, and that a given one has changed."""
    usual, final = _layered(task, preset, {}), settings.as_dict()
    sentences: dict[str, str] = {}
    # A feature comes with a default of its own, which `config.toml` shows.
    for cause in (name for name, v in given.items() if v is not None and name not in FEATURES):
        for name, value in _layered(task, preset, {cause: given[cause]}).items():
            if (
                name not in (*given, *_BUDGET)
                and usual[name] != value == final[name]
                and value is not None
            ):
                sentence = (
                    f"Giving {cause} also sets {name} to {value:,}, in place of {usual[name]:,}."
                )
                sentences.setdefault(name, sentence)
    quick = _layered(dataclasses.replace(task, slow=False), preset, given)
    slow = _layered(task, preset, given)
    if changed := [f"{n}={json.dumps(v)}" for n, v in slow.items() if quick[n] != v == final[n]]:
        return (f"Being slow sets {', '.join(changed)}.", *sentences.values())
    return tuple(sentences.values())


def _layered(
    task: Task, preset: str | None, given: Mapping[str, Any], as_it_was: Values | None = None
) -> Values:
    values, processes = Settings().as_dict(), max(given.get("workers", 0), 1)
    default = check_preset(preset) == "default" and not as_it_was
    slow = default and task.slow
    for layer in (
        ATARI if task.atari else {},
        as_it_was or PRESETS[check_preset(preset)][task.kind],
        ATARI_DEFAULT if default and task.atari else {},
        LARGE_BOARD_DEFAULT if default and task.large_board else {},
        *(feature_defaults(task, given) if default else ()),
        SLOW_RUN[task.kind] if slow else {},
        # Memory learns from few, long batches, at a pace of its own.
        SLOW_LEARNING[task.kind] if slow and not given.get("memory") else {},
        {"players": task.players},
        {"sequence_length": 32} if given.get("memory") and not default else {},
        {"num_envs": processes} if task.shared or task.own_order else {},
        {"num_envs": 1} if task.one_copy else {},
        given,
    ):
        for pair in TWINS:
            if any(name in layer for name in pair):
                values |= dict.fromkeys(pair)
        values |= layer
    length = values["steps"] or Settings.steps or 0
    values |= {name: int(v * length) for name, v in values.items() if isinstance(v, Fraction)}
    counted = given.get("steps") or given.get("episodes")
    if given.get("minutes") and not counted:
        values |= {"steps": MAX_STEPS, "episodes": None}
    if "auto_stop" not in given and (counted or given.get("minutes") or not values["eval_every"]):
        values["auto_stop"] = False
    if "num_envs" not in given and not task.one_copy:
        values["num_envs"] = max(values["num_envs"], processes)
    if "workers" not in given:
        values["workers"] = _workers(task, values["num_envs"])
    envs, period = values["num_envs"], values["train_freq"]
    lanes = envs * (task.seats or 1)
    if "train_freq" not in given and (period >= 4 * envs or task.seats):
        # Whole rounds of the envs make one call into JAX for a block, and not one for each round.
        values["train_freq"] = max(round(period / lanes), 1) * lanes
    if values["gradient_steps"] == -1:
        values["gradient_steps"] = values["train_freq"]
    for dropped in {DECLARED[name].metadata["drops"] for name in given} - {"", *given}:
        values[dropped] = DECLARED[dropped].default
    if "eval_limit" not in given and given.keys() & {"eval_every", "eval_episodes", "eval_share"}:
        values["eval_limit"] = 0.0  # Evaluations that were asked for are played in full.
    unit_follows_values = values["scale_values"] and values["head"] != "categorical"
    if "temperature" not in given and not unit_follows_values:
        values["temperature"] = 0.0  # In another unit, a preset's own could drown every gap.
    return values


def _workers(task: Task, envs: int) -> int:
    most = min(envs, MOST_UNASKED_WORKERS)
    if task.on_cluster:
        return most
    return min(most, task.workers) if min(most, task.workers) > 1 else 0


def _check_copies(task: Task, given: Mapping[str, Any]) -> None:
    envs = given.get("num_envs", 1)
    if task.one_copy and envs > 1:
        raise InputError(
            "One env instance cannot be several envs. "
            "Leave num_envs out, or give a function that makes a new env."
        )
    if task.shared and envs > max(given.get("workers", 0), 1):
        raise InputError(
            f"Copies of this env disturb each other, so num_envs cannot be {envs}. "
            "Leave it out, or give each copy a process of its own with workers."
        )


def _check(s: Settings, task: Task) -> None:
    support = (s.v_min, s.v_max)
    refusals = [
        (s.gradient_steps == 0, "gradient_steps is 0, so no update would happen."),
        (
            s.buffer_size < max(s.train_freq, s.num_envs * (task.seats or 1)),
            f"buffer_size ({s.buffer_size}) must hold the steps between two blocks of updates: "
            f"raise it, or lower train_freq ({s.train_freq}) and num_envs ({s.num_envs}).",
        ),
        (
            s.target_update_interval == 0 and s.tau < 1,
            "tau moves the target network, and target_update_interval=0 means that there is none.",
        ),
        (
            s.target_return is not None and s.eval_every == 0,
            "target_return needs evaluation. Set eval_every above 0.",
        ),
        (
            s.auto_stop and not (s.eval_every and s.steps),
            "auto_stop judges by evaluations, and counts in steps. Set eval_every above 0.",
        ),
        (
            s.memory and not s.sequence_length,
            "memory is learned from sequences, so sequence_length must be above 0.",
        ),
        (
            (s.players == "alone") != (not task.seats),
            f"players cannot be {s.players}: the env is {'a' if task.seats else 'no'} game.",
        ),
        (
            s.players == "team" and s.head == "categorical",
            "A team adds its members' values, which the categorical head's outputs are not.",
        ),
        (support.count(None) == 1, "Give both v_min and v_max, or neither."),
        (
            s.v_min is not None and s.v_max is not None and s.v_min >= s.v_max,
            f"v_min ({s.v_min}) must be below v_max ({s.v_max}).",
        ),
        (
            None not in support and s.head != "categorical",
            f"v_min and v_max place the categorical head's atoms, and head is {s.head}.",
        ),
        (
            s.workers > 0 and task.one_copy,
            "An env instance cannot move to a worker. Give a function that makes a new env.",
        ),
        (
            s.workers > s.num_envs,
            f"Each of the {s.workers} workers needs an env. Raise num_envs ({s.num_envs}).",
        ),
    ]
    for refused, reason in refusals:
        if refused:
            raise InputError(reason)
