"""Trains a peer on one task, until 20 greedy episodes reach the target."""

import contextlib
import importlib
import json
import sys
import time

import feature_envs
import gymnasium as gym
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize, sync_envs_normalization

CHECK_EVERY, CHECK_EPISODES = 5000, 20


class Reached(Exception):
    pass


class StopAtTarget(BaseCallback):
    def __init__(self, envs, target):
        super().__init__()
        self.envs, self.target, self.checked, self.scores = envs, target, 0, []

    def _on_step(self):
        if self.num_timesteps < self.checked + CHECK_EVERY:
            return True
        if isinstance(self.envs, VecNormalize):
            sync_envs_normalization(self.training_env, self.envs)
        self.checked = self.num_timesteps
        self.scores.append(evaluate_policy(self.model, self.envs, CHECK_EPISODES, warn=False)[0])
        if self.scores[-1] >= self.target:
            raise Reached  # SBX's PPO goes on when a callback returns False.
        return True


def solve(env, env_kwargs, target, seed, settings):
    torch.set_num_threads(1)
    own = getattr(feature_envs, env.rpartition(":")[2], None)
    normalize = settings.pop("normalize", False)

    def envs(count, **options):
        plain = DummyVecEnv([lambda: own(**env_kwargs) if own else gym.make(env)] * count)
        return VecNormalize(plain, **options) if normalize else plain

    library, _, name = settings.pop("algorithm").partition(".")
    for falling in settings.pop("falling", ()):
        settings[falling] = lambda left, start=settings[falling]: start * left
    if "net_arch" in settings:
        settings["policy_kwargs"] = {"net_arch": settings.pop("net_arch")}
    if settings.pop("her", False):
        settings |= {"replay_buffer_class": HerReplayBuffer, "steps": 100_000}
    steps, policy = settings.pop("steps", 5_000_000), settings.pop("policy", "MlpPolicy")
    algorithm = getattr(importlib.import_module(library), name)
    model = algorithm(policy, envs(settings.pop("envs", 1)), seed=seed, device="cpu", **settings)
    check = StopAtTarget(envs(CHECK_EPISODES, training=False, norm_reward=False), target)
    with contextlib.suppress(Reached):
        model.learn(steps, callback=check)
    return {
        "solved": bool(check.scores[-1] >= target),
        "best": float(max(check.scores)),
        "steps": model.num_timesteps,
        "cpu_seconds": round(time.process_time(), 1),
    }


if __name__ == "__main__":
    print(json.dumps(solve(**json.loads(sys.argv[1]))))
