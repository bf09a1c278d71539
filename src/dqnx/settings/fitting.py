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
    "conservatism": 30.0,
    "favour_good": 16.0,
    "train_freq": 8,
    "gradient_steps": 8,
    "target_update_interval": 8,
    "tau": 0.5,
    "batch_size": 256,
    "learning_rate": 2e-3,
    "learning_rate_floor": 0.3,
    "averaging": 0.15,
    "prioritized": False,
    # Longer returns are those of whoever made the log, and shorter ones feed on their own errors.
    "n_steps": 2,
    "n_steps_greedy": False,
    "eval_every": 200,
    "log_every": 200,
    "checkpoint_every": 5000,
}
_MEMORY: Values = {"sequence_length": 32, "trace_decay": 0.5, "value_size": 10.0}
# The fewest steps of a run replay each logged one this often, within these bounds.
PASSES, FEWEST_STEPS, MOST_STEPS = 60, 1000, 40_000
EVERYDAY_IN_FIT = (
    *("steps", "minutes", "seed", "gamma", "conservatism", "read_as"),
    *("memory", "frame_stack", "net_arch", "bins", "tensorboard"),
)
_OF_AN_ENV = {
    *(name for name, field in DECLARED.items() if field.metadata["group"] == "exploring"),
    *("episodes", "num_envs", "workers", "env_kwargs", "target_return", "forget_first", "overlap"),
}

# The networks with which `estimate` learns an agent's values.
VALUE_FITS = 3
VALUE_SETTINGS = Settings(
    **_NO_ENV,
    steps=2400,
    net_arch=(64, 64),
    normalize=True,
    scale_observations=True,
    scale_values=True,
    loss="squared",
    max_grad_norm=0.0,
    n_steps=10,
    batch_size=128,
    learning_rate=3e-3,
    learning_rate_steps=2400,
    averaging=0.15,
    train_freq=4,
    gradient_steps=4,
    target_update_interval=4,
)


def for_fitting(task: Task, preset: str | None, given: Mapping[str, Any], logged: int) -> Values:
    """What was given, laid over the settings that a log of so many steps calls for."""
    values = dict(_NO_ENV)
    if check_preset(preset) == "default":
        values |= _DEFAULT | (_MEMORY if given.get("memory") else {})
        steps = min(max(PASSES * logged // values["batch_size"], FEWEST_STEPS), MOST_STEPS)
        values |= {"steps": steps, "learning_rate_steps": max(steps, 6 * FEWEST_STEPS)}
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
