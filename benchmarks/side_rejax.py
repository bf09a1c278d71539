"""rejax's DQN on gymnax's CartPole. Runs in its own virtualenv."""

import json
import sys
import time

import jax
from rejax import DQN

job = json.loads(sys.argv[1])
algorithm = DQN.create(
    env="CartPole-v1",
    agent_kwargs={"activation": "relu"},  # its layers are fixed at 64x64
    total_timesteps=job["steps"],
    eval_freq=job["steps"],
    num_envs=8,
    num_epochs=2,
    batch_size=32,
    buffer_size=job["buffer_size"],
    fill_buffer=100,
    target_update_freq=10_000,
    ddqn=False,
).replace(eval_callback=lambda *arguments: 0)
key, began = jax.random.PRNGKey(0), time.perf_counter()
train = jax.jit(algorithm.train).lower(key).compile()
started = time.perf_counter()
jax.block_until_ready(train(key))
print(
    json.dumps({"rate": job["steps"] / (time.perf_counter() - started), "warm_up": started - began})
)
