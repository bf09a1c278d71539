"""The defaults for each kind of observation, and the named presets: plain values."""

from fractions import Fraction
from typing import Any, Literal

Kind = Literal["vector", "grid", "compiled_grid", "pixels"]
Values = dict[str, Any]

_SHARED: Values = {
    "auto_stop": True,
    "scale_observations": True,
    "scale_values": True,
    "normalize": True,
    "dueling": True,
    # A Huber loss or a clipped gradient would make light of a rare, large outcome.
    "loss": "squared",
    "max_grad_norm": 0.0,
    "n_steps_greedy": True,
    "overlap": True,
    "held_actions": 0.25,
    "train_freq": 64,
}
# With full importance weights, priorities change what is looked at, and not what is learned.
_PRIORITIZED: Values = {
    "prioritized": True,
    "priority_beta": 1.0,
    "priority_beta_steps": 10_000_000,
}

# For envs that Python steps: each step is dear, so it is learned from many times.
_THOROUGH: Values = {
    "double": True,
    "averaging": 0.15,
    "held_search": 0.5,
    "learning_rate": 1e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "target_update_interval": 64,
    "eval_share": 1.0,
}

DEFAULTS: dict[Kind, Values] = {
    "vector": _SHARED
    | _THOROUGH
    | {
        "steps": 250_000,
        "num_envs": 8,
        "net_arch": (128, 128),
        "n_steps": 10,
        "n_steps_period": 20_000,
        "n_steps_floor": 3,
        "learning_rate_steps": 150_000,
        "learning_rate_floor": 0.3,
        "gradient_steps": 16,
        "learning_starts": 256,
        "tau": 0.2,
        "epsilon_steps": 15_000,
        "epsilon_end": 0.01,
    },
    "grid": _SHARED
    | _THOROUGH
    | _PRIORITIZED
    | {
        "steps": 500_000,
        "num_envs": 16,
        "conv_arch": ((16, 3, 1),),
        "net_arch": (128,),
        "priority_alpha": 0.7,
        "n_steps": 5,
        "learning_rate_steps": 300_000,
        "gradient_steps": 8,
        "learning_starts": 512,
        "tau": 0.1,
        "epsilon_steps": 50_000,
        "epsilon_end": 0.03,
        "eval_every": 20_000,
    },
    # In JAX a step costs less than an update, so many new steps beat replaying old ones.
    "compiled_grid": _SHARED
    | _PRIORITIZED
    | {
        "steps": 3_200_000,
        "num_envs": 128,
        "conv_arch": ((16, 3, 1),),
        "net_arch": (128,),
        "priority_alpha": 0.7,
        "n_steps": 5,
        "learning_rate": 1e-3,
        "learning_rate_steps": 2_000_000,
        "learning_rate_floor": 0.2,
        "batch_size": 128,
        "train_freq": 128,
        "gradient_steps": 2,
        "buffer_size": 200_000,
        "learning_starts": 512,
        "target_update_interval": 128,
        "tau": 0.01,
        "epsilon_start": 0.25,
        "epsilon_steps": 1_300_000,
        "epsilon_end": 0.01,
        "held_actions": 0.5,
        "eval_every": 200_000,
        "eval_episodes": 20,
        "log_every": 10_000,
        "checkpoint_every": 500_000,
    },
    "pixels": _SHARED
    | _PRIORITIZED
    | {
        "steps": 1_000_000,
        "num_envs": 16,
        "atari_size": 64,
        "max_image_size": 96,
        "averaging": 0.05,
        "still_weight": 0.25,
        "max_shift": 0.04,
        "shift_starts": 350_000,
        "conv_arch": ((16, 4, 4), (32, 4, 2), (32, 3, 1)),
        "conv_init": 0.33,
        "pool_lines": True,
        "net_arch": (256,),
        "quantiles": 16,
        "priority_alpha": 0.5,
        "gamma": 0.985,
        "n_steps": 5,
        "n_steps_period": 150_000,
        "n_steps_floor": 2,
        "learning_rate": 7e-4,
        "learning_rate_steps": 1_000_000,
        "batch_size": 64,
        "gradient_steps": 4,
        "buffer_size": 200_000,
        "forget_first": 140_000,
        "learning_starts": 512,
        "target_update_interval": 64,
        "tau": 0.05,
        "epsilon_steps": 30_000,
        "epsilon_end": 0.01,
        "held_actions": 0.02,
        "temperature": 0.1,
        "temperature_starts": 250_000,
        "eval_every": 100_000,
        "eval_share": 0.1,
        "eval_episodes": 4,
        "log_every": 10_000,
    },
}

# The standard Atari protocol, under every preset.
ATARI: Values = {"frame_stack": 4, "clip_rewards": True, "life_loss": True}
# Its rewards are clipped, so Q is no true mean anyway, and the default takes what scores best.
ATARI_DEFAULT: Values = {
    "head": "quantile",
    "priority_beta": 0.4,
    "max_grad_norm": 10.0,
    "n_steps_greedy": False,
}
# Without strides, the dense layer after a large board would be huge.
LARGE_BOARD_DEFAULT: Values = {"conv_arch": ((16, 4, 2), (32, 4, 2))}

# Laid over the default where a step takes milliseconds: what counts is then the score for each.
_FEW_EVALUATIONS: Values = {"eval_limit": 0.2, "eval_episodes": 5}
SLOW_RUN: dict[Kind, Values] = {
    "vector": _FEW_EVALUATIONS | {"steps": 50_000, "eval_every": 1000, "log_every": 500},
    "grid": _FEW_EVALUATIONS | {"steps": 150_000, "eval_every": 4000, "log_every": 1000},
    "pixels": _FEW_EVALUATIONS | {"eval_every": 20_000, "log_every": 2000},
}
SLOW_LEARNING: dict[Kind, Values] = {
    # More than one update a step fits the few steps too closely. What helps is that rewards
    # travel back sooner: by a target that keeps up, and by priorities.
    "vector": {
        "prioritized": True,
        "priority_beta": 1.0,
        "train_freq": 32,
        "gradient_steps": 32,
        "target_update_interval": 32,
        "tau": 1.0,
        "n_steps": 5,
        "n_steps_period": 0,
        "learning_rate_steps": 50_000,
        "epsilon_steps": 3000,
        "epsilon_end": 0.02,
    },
    "grid": {
        "gradient_steps": 32,
        "tau": 0.4,
        "learning_rate_steps": 100_000,
        "epsilon_steps": 12_000,
    },
    # An update already takes as long as several slow steps.
    "pixels": {"gradient_steps": 8},
}

_NATURE_NETWORK: Values = {"net_arch": (512,), "eval_every": 250_000, "eval_episodes": 8}
_MINATAR_NETWORK: Values = {"conv_arch": ((16, 3, 1),), "net_arch": (128,)}
_RAINBOW: Values = {
    "double": True,
    "dueling": True,
    "noisy": True,
    "prioritized": True,
    "head": "categorical",
    "priority_alpha": 0.5,
    "priority_beta": 0.4,
    "max_grad_norm": 10.0,
    "gamma": 0.99,
    "n_steps": 3,
    "n_steps_period": 0,
    "n_steps_greedy": False,
    "munchausen": False,
    "epsilon_start": 0.0,
    "epsilon_end": 0.0,
    "held_actions": 0.0,
    "temperature": 0.0,
}
_PLAIN: Values = {}
# A Fraction is that share of the run's steps.
_VANILLA: Values = {"epsilon_steps": Fraction(1, 10)}
_NATURE: Values = _NATURE_NETWORK | {
    "steps": 50_000_000,
    "optimizer": "rmsprop",
    "learning_rate": 2.5e-4,
    "learning_starts": 50_000,
    "max_grad_norm": 0.0,
    "epsilon_end": 0.1,
    "epsilon_steps": 1_000_000,
    "clip_rewards": True,
    "log_every": 10_000,
}
_TEXTBOOK: Values = {
    "episodes": 300,
    "net_arch": (16,),
    "init_range": 0.3,
    "gamma": 0.9,
    "buffer_size": 200,
    "learning_starts": 16,
    "train_freq": 1,
    "gradient_steps": 16,
    "batch_size": 1,
    "optimizer": "sgd",
    "loss": "squared",
    "learning_rate": 0.005,
    "max_grad_norm": 0.0,
    # max(0.05, 0.3·(1 − episode/300)) meets its floor at episode 250.
    "epsilon_start": 0.3,
    "epsilon_episodes": 250,
    "random_warmup": False,
    "target_update_episodes": 20,
    "eval_every": 0,
    "log_every": 100,
}

PRESETS: dict[str, dict[Kind, Values]] = {
    "default": DEFAULTS,
    "plain": dict.fromkeys(DEFAULTS, _PLAIN),
    "textbook": dict.fromkeys(DEFAULTS, _TEXTBOOK),
    "vanilla": {
        "vector": _VANILLA,
        "grid": _VANILLA | _MINATAR_NETWORK,
        "compiled_grid": _VANILLA | _MINATAR_NETWORK,
        "pixels": _VANILLA | _NATURE_NETWORK,
    },
    "nature": dict.fromkeys(DEFAULTS, _NATURE),
    "rainbow": {kind: values | _RAINBOW for kind, values in DEFAULTS.items()},
}
