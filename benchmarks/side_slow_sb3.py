"""The recipe in highway-env's own docs (scripts/sb3_highway_dqn.py). Runs in the peers' virtualenv.

Takes the job as JSON, and prints its result.
"""

import json
import sys
import time

import gymnasium
import torch
from slow import HIGHWAY, HIGHWAY_STEPS, outside_returns
from stable_baselines3 import DQN

RECIPE = {
    "policy_kwargs": {"net_arch": [256, 256]},
    "learning_rate": 5e-4,
    "buffer_size": 15_000,
    "learning_starts": 200,
    "batch_size": 32,
    "gamma": 0.8,
    "train_freq": 1,
    "gradient_steps": 1,
    "target_update_interval": 50,
}


def highway(seed, episodes):
    torch.set_num_threads(1)
    wall, cpu = time.perf_counter(), time.process_time()
    model = DQN("MlpPolicy", gymnasium.make(HIGHWAY), seed=seed, device="cpu", **RECIPE)
    model.learn(HIGHWAY_STEPS)
    times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    returns = outside_returns(
        lambda seen: int(model.predict(seen, deterministic=True)[0]), HIGHWAY, episodes
    )
    return times | {"returns": list(returns)}


if __name__ == "__main__":
    print(json.dumps(highway(**json.loads(sys.argv[1]))))
