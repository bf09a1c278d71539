"""What the default changes for each feature that a run has: plain values, laid over its kind's."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from dqnx.settings.presets import Values

if TYPE_CHECKING:
    from dqnx.settings.resolution import Task

FEATURES = ("memory", "novelty", "hindsight", "players")

ROWS: Values = {"max_joint_actions": 32}
BINS: Values = {"bins": 7, "bin_power": 2.0, "bin_detail": 0.5, "max_joint_actions": 0}
# For vectors, whenever an action has several dimensions or is continuous.
WIDE: Values = {"n_steps": 3, "n_steps_period": 0}
_LARGE: Values = {
    "steps": 1_000_000,
    "num_envs": 16,
    "net_arch": (256, 256),
    "batch_size": 128,
    "buffer_size": 1_000_000,
    "learning_rate_steps": 600_000,
}
CONTINUOUS: Values = _LARGE | {
    "gradient_steps": 6,
    "epsilon_end": 0.05,
    "tau": 0.4,
    "value_size": 3.0,
    "averaging": 0.05,
}
# With this many dimensions, some one is so often exploring that few returns would stay whole.
UNCUT_RETURNS: Values = {"n_steps_greedy": False}
UNCUT_DIMENSIONS = 4
# Each choice is a small part of a noisy reward, so it must be tried often.
MANY_DECISIONS: Values = _LARGE | {"gradient_steps": 4, "epsilon_end": 0.2, "held_actions": 0.0}
MANY_DIMENSIONS = 9
GOALS: Values = {
    "hindsight": True,
    "gamma": 0.95,
    "n_steps": 1,
    "n_steps_period": 0,
    "held_actions": 0.0,
}
GOALS_VECTOR: Values = {
    "net_arch": (256,),
    "batch_size": 128,
    "gradient_steps": 8,
    "buffer_size": 500_000,
    "epsilon_end": 0.1,
    "value_size": 3.0,
}
NOVELTY: Values = {"n_steps": 1, "n_steps_period": 0, "held_actions": 0.0}
GAME: Values = {"eval_episodes": 40, "eval_every": 50_000, "steps": 1_000_000, "held_actions": 0.0}
SIDE_BY_SIDE: Values = {
    "sequence_length": 8,
    "batch_size": 256,
    "train_freq": 256,
    "gradient_steps": 8,
    "target_update_interval": 256,
    "epsilon_steps": 200_000,
    "epsilon_end": 0.05,
    "value_size": 2.0,
    "learning_rate_steps": 1_000_000,
}
# A member's own part in a far reward is lost among its teammates' exploring, which it needs.
TEAM: Values = {"gamma": 0.9, "epsilon_end": 0.15, "buffer_size": 300_000, "tau": 0.5}
# The score against random play soon levels off, while the play goes on improving.
RIVALS: Values = {
    "auto_stop": False,
    "n_steps": 2,
    "n_steps_period": 0,
    "epsilon_end": 0.2,
    "value_size": 2.0,
    "batch_size": 128,
    "train_freq": 256,
    "gradient_steps": 8,
    "target_update_interval": 256,
    "learning_rate_steps": 1_000_000,
}
# In JAX a move costs less than learning from it, so each is learned from about twice.
COMPILED_RIVALS: Values = {
    "steps": 15_000_000,
    "num_envs": 256,
    "conv_arch": ((64, 4, 1),),
    "net_arch": (128, 128),
    "learning_rate": 2e-3,
    "prioritized": False,
    "double": False,
    "sequence_length": 8,
    "trace_decay": 0.7,
    "batch_size": 256,
    "train_freq": 2048,
    "gradient_steps": 16,
    "buffer_size": 200_000,
    "learning_starts": 4096,
    "target_update_interval": 2048,
    "tau": 1.0,
    "averaging": 0.02,
    "learning_rate_steps": 12_000_000,
    "epsilon_end": 0.05,
    "temperature": 0.2,
    "eval_every": 2_000_000,
    "log_every": 200_000,
    "checkpoint_every": 2_000_000,
}
GAME_LANES = 64
MEMORY: Values = {"trace_decay": 0.85, "value_size": 2.0, "memory_units": 64}
# A convolution is dear, and a batch still needs several sequences.
MEMORY_IMAGES: Values = {"sequence_length": 32, "batch_size": 256, "gradient_steps": 2}
MEMORY_VECTOR: Values = {
    "sequence_length": 128,
    "epsilon_end": 0.05,
    "net_arch": (),
    "num_envs": 8,
    "batch_size": 512,
    "train_freq": 128,
    "gradient_steps": 8,
    "target_update_interval": 128,
    "learning_rate": 2e-3,
    "tau": 0.4,
}


def feature_defaults(task: "Task", given: Mapping[str, Any]) -> Iterator[Values]:
    is_vector = task.kind == "vector"
    if task.continuous:
        yield BINS
    elif task.dimensions > 1 and not task.joint_masks:
        yield ROWS
    if is_vector and (task.continuous or task.dimensions > 1):
        yield WIDE
        if task.continuous:
            yield CONTINUOUS | (UNCUT_RETURNS if task.dimensions >= UNCUT_DIMENSIONS else {})
        elif task.dimensions >= MANY_DIMENSIONS:
            yield MANY_DECISIONS
    if task.goals and given.get("hindsight", True):
        yield GOALS | (GOALS_VECTOR if is_vector and not task.continuous else {})
    if task.seats:
        yield from _game_defaults(task, given)
    if given.get("novelty"):
        yield NOVELTY
    if given.get("memory"):
        yield MEMORY | (MEMORY_VECTOR if is_vector else MEMORY_IMAGES)


def _game_defaults(task: "Task", given: Mapping[str, Any]) -> Iterator[Values]:
    players = given.get("players", task.players)
    yield GAME | {"num_envs": max(GAME_LANES // task.seats, 1)}
    yield RIVALS if players == "rivals" else SIDE_BY_SIDE
    if players == "team":
        yield TEAM
    remembers = given.get("memory") or given.get("frame_stack", 1) > 1
    if players == "rivals" and task.compiled_game and not remembers:
        yield COMPILED_RIVALS
    if "n_steps" in given:  # Sequences would ignore it.
        yield {"sequence_length": 0}
