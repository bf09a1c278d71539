"""Fits one of d3rlpy's algorithms to a log, with its defaults. Takes the job as JSON."""

import json
import sys
import time

import d3rlpy
import gymnasium as gym
import numpy as np
import torch
from suite_envs import Inventory

# Its Gymnasium is older, and has the same Taxi under an earlier version.
ENVS = {
    "CartPole": lambda: gym.make("CartPole-v1"),
    "LunarLander": lambda: gym.make("LunarLander-v3"),
    "Taxi": lambda: gym.make("Taxi-v3"),
    "Stock": lambda: Inventory(1),
}


def seen(task, observations):
    observations = np.asarray(observations)
    return np.float32(np.eye(500, dtype="f4")[observations] if task == "Taxi" else observations)


def score(task, algorithm, seeds):
    envs = [ENVS[task]() for _ in seeds]
    playing = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)}
    total = 0.0
    while playing:
        actions = algorithm.predict(seen(task, list(playing.values())))
        for env, action in zip(list(playing), actions, strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(
                action.reshape(env.action_space.shape)[()]
            )
            # It knows no masks, so a forbidden move costs it only the step.
            total += max(reward, -1) if task == "Taxi" else reward
            if terminated or truncated:
                del playing[env]
    return total / len(seeds)


def fit(task, file, name, steps, seed, episode_seeds):
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    log = dict(np.load(file))
    began, used = time.perf_counter(), time.process_time()
    data = d3rlpy.dataset.MDPDataset(
        seen(task, log["observations"]),
        log["actions"],
        log["rewards"],
        log["terminated"],
        log["truncated"] & ~log["terminated"],
    )
    algorithm = getattr(d3rlpy.algos, f"{name}Config")().create()
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    algorithm.fit(data, n_steps=steps, n_steps_per_epoch=steps, **quiet)
    times = {"fit_seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - used}
    return times | {"score": float(score(task, algorithm, episode_seeds))}


if __name__ == "__main__":
    print(json.dumps(fit(**json.loads(sys.argv[1]))))
