"""The settings that rl-baselines3-zoo tuned for Stable-Baselines3, and each task's threshold."""

THRESHOLDS = {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -110, "LunarLander-v3": 200}

_NAMES = (
    *("steps", "learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma"),
    *("target_update_interval", "train_freq", "gradient_steps"),
    *("exploration_fraction", "exploration_final_eps"),
)
_ROWS = {
    "CartPole-v1": (50_000, 2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    "Acrobot-v1": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1),
    "MountainCar-v0": (120_000, 4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
    "LunarLander-v3": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1),
}
TUNED = {
    task: dict(zip(_NAMES, row, strict=True), net_arch=[256, 256]) for task, row in _ROWS.items()
}
_LONG_TRACES = {"envs": 16, "n_epochs": 4, "gae_lambda": 0.98}
TUNED_PPO = {
    "CartPole-v1": {"envs": 8, "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98}
    | {"n_epochs": 20, "learning_rate": 1e-3, "clip_range": 0.2, "steps": 100_000}
    | {"falling": ["learning_rate", "clip_range"]},
    "Acrobot-v1": _LONG_TRACES | {"n_steps": 256, "gae_lambda": 0.94, "normalize": True},
    "MountainCar-v0": _LONG_TRACES | {"n_steps": 16, "normalize": True},
    "LunarLander-v3": _LONG_TRACES | {"n_steps": 1024, "gamma": 0.999, "ent_coef": 0.01},
}
