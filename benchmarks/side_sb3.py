"""One job for Stable-Baselines3, sb3-contrib or SBX. Runs in the peers' virtualenv.

Takes the job as JSON on the command line, and prints its result as JSON.
"""

import importlib
import json
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack


def build(library, env, settings, seed=0, threads=1):
    torch.set_num_threads(threads)
    settings = dict(settings)
    steps = settings.pop("steps")
    if "net_arch" in settings:
        settings["policy_kwargs"] = {"net_arch": settings.pop("net_arch")}
    module = importlib.import_module(library)
    algorithm = module.QRDQN if library == "sb3_contrib" else module.DQN
    if "NoFrameskip" in env:
        gym.register_envs(importlib.import_module("ale_py"))
        frames = VecFrameStack(make_atari_env(env, seed=seed), 4)
        return algorithm("CnnPolicy", frames, seed=seed, device="cpu", **settings), steps
    return algorithm("MlpPolicy", env, seed=seed, device="cpu", **settings), steps


class Stopwatch(BaseCallback):
    def __init__(self, warm_steps):
        super().__init__()
        self.warm_steps, self.started = warm_steps, None

    def _on_step(self):
        if self.num_timesteps == self.warm_steps + 1:
            self.started = time.perf_counter()
        return True


def rate(warm_steps, **job):
    model, steps = build(**job)
    watch = Stopwatch(warm_steps)
    model.learn(steps, callback=watch)
    return {"rate": (model.num_timesteps - warm_steps) / (time.perf_counter() - watch.started)}


def act(calls, **job):
    model, _ = build(**job)
    observation = np.zeros(model.observation_space.shape, model.observation_space.dtype)
    model.predict(observation, deterministic=True)
    started = time.perf_counter()
    for _ in range(calls):
        model.predict(observation, deterministic=True)
    return {"rate": calls / (time.perf_counter() - started)}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    print(json.dumps({"rate": rate, "act": act}[job.pop("job")](**job)))
