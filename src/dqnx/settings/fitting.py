"""The settings of a run that learns from a log, in which a step is one update."""

from collections.abc import Mapping
from typing import Any

from dqnx.errors import InputError
from dqnx.settings.declaration import DECLARED, Settings
from dqnx.settings.presets import Values
from dqnx.settings.resolution import Task, check_preset, resolve

# Under every preset.
_NO_ENV: Values = {
    "num_envs": 1,
    "learning_starts": 0,
    "forget_first": 0,
    "overlap": False,
    "epsilon_start": 0.0,
    "epsilon_end": 0.0,
    "epsilon_steps": 0,
    "random_warmup": False,
    "held_actions": 0.0,
    "temperature": 0.0,
    "hindsight": False,
    "eval_share": 0.0,
}
_DEFAULT: Values = {
    "steps": 10_000,
    "conservatism": 0.3,
    "conservatism_tau": 0.3,
    "favour_good": 3.0,
    "train_freq": 8,
    "gradient_steps": 8,
    "target_update_interval": 8,
    "tau": 0.5,
    "batch_size": 128,
    "learning_rate": 1e-3,
    "learning_rate_steps": 10_000,
    "learning_rate_floor": 0.3,
    "averaging": 0.15,
    "prioritized": False,
    "n_steps": 1,
    "n_steps_greedy": False,
    "eval_every": 500,
    "log_every": 500,
    "checkpoint_every": 5000,
}
_MEMORY: Values = {"batch_size": 256}
_OF_AN_ENV = {
    *(name for name, field in DECLARED.items() if field.metadata["group"] == "exploring"),
    *("episodes", "num_envs", "workers", "env_kwargs", "target_return", "forget_first", "overlap"),
}


def for_fitting(task: Task, preset: str | None, given: Mapping[str, Any]) -> Values:
    """What was given, laid over the settings that a log calls for."""
    values = dict(_NO_ENV)
    if check_preset(preset) == "default":
        values |= _DEFAULT | (_MEMORY if given.get("memory") else {})
        budget = given.get("steps") or given.get("minutes")
        values["auto_stop"] = not budget and given.get("eval_every") != 0
        if given.get("minutes"):
            del values["steps"]
        if "target_update_interval" in given:
            del values["tau"]
    usual: Settings = resolve(task, preset, values)
    for name in sorted(_OF_AN_ENV & given.keys()):
        # An earlier run's config.toml gives every setting.
        if given[name] not in (getattr(usual, name), DECLARED[name].default, {}):
            raise InputError(f"{name} is for a run that steps an env, and fit has only its log.")
    if given.get("target_update_episodes") or usual.episodes:
        raise InputError("fit plays no episodes, so it cannot count in them. Count in steps.")
    return values | dict(given)
