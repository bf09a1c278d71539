"""Fills a replay of a million 84x84 steps with checkpoints on, then opens it again."""

import json
import resource
import tempfile
import time

import numpy as np
from gymnasium import spaces

import dqnx

STEPS, CHECKPOINT_EVERY, EPISODE = 1_000_000, 50_000, 1000

screens = spaces.Box(0, 255, (84, 84), np.uint8)
settings = {"frame_stack": 4, "train_freq": 64, "learning_starts": STEPS - 640}
learner = dqnx.Learner(screens, spaces.Discrete(6), preset="vanilla", **settings)
frames, saving = [screens.sample() for _ in range(EPISODE + 1)], 0.0
with tempfile.TemporaryDirectory() as folder:
    for step in range(1, STEPS + 1):
        t = (step - 1) % EPISODE
        learner.observe(frames[t], 0, 0.0, frames[t + 1], t == EPISODE - 1)
        if step % CHECKPOINT_EVERY == 0:
            started = time.perf_counter()
            learner.save(folder)
            saving += time.perf_counter() - started
    del learner
    started = time.perf_counter()
    assert dqnx.Learner.load(folder).steps == STEPS
    loading = time.perf_counter() - started
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(json.dumps({"peak_gb": peak, "saving_seconds": saving, "loading_seconds": loading}))
