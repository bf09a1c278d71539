"""What the default changes for each feature that a run has: plain values, laid over its kind's."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from dqnx.settings.presets import Values

if TYPE_CHECKING:
    from dqnx.settings.resolution import Task

FEATURES = ("memory", "novelty", "hindsight")

ROWS: Values = {"max_joint_actions": 32}
CONTINUOUS: Values = {"bins": 7, "bin_power": 2.0, "max_joint_actions": 0}
# For vectors, whenever an action has several dimensions.
WIDE: Values = {"n_steps": 3, "n_steps_period": 0}
GOALS: Values = {
    "hindsight": True,
    "gamma": 0.95,
    "n_steps": 1,
    "n_steps_period": 0,
    "held_actions": 0.0,
}
NOVELTY: Values = {"n_steps": 1, "n_steps_period": 0, "held_actions": 0.0}
MEMORY: Values = {"sequence_length": 64, "trace_decay": 0.9, "value_size": 1.0, "memory_units": 64}
MEMORY_VECTOR: Values = {
    "net_arch": (),
    "num_envs": 16,
    "batch_size": 512,
    "train_freq": 128,
    "gradient_steps": 4,
    "target_update_interval": 128,
    "learning_rate": 2e-3,
    "tau": 0.2,
}


def feature_defaults(task: "Task", given: Mapping[str, Any]) -> Iterator[Values]:
    is_vector = task.kind == "vector"
    if task.continuous:
        yield CONTINUOUS
    elif task.dimensions > 1 and not task.joint_masks:
        yield ROWS
    if is_vector and (task.continuous or task.dimensions > 1):
        yield WIDE
    if task.goals and given.get("hindsight", True):
        yield GOALS
    if given.get("novelty"):
        yield NOVELTY
    if given.get("memory"):
        yield MEMORY | (MEMORY_VECTOR if is_vector else {})
