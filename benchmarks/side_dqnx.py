"""One job for dqnx. Takes it as JSON on the command line, and prints its result as JSON."""

import json
import sys
import tempfile
import time

import numpy as np

import dqnx


def rate(env, settings, warm_steps):
    """Steps a second after `warm_steps`, which hold the compiling."""
    marks, began = [], time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        dqnx.train(
            env,
            **{"eval_every": 0, "log_every": warm_steps} | settings,
            out=out,
            progress=False,
            callback=lambda progress: marks.append((progress.steps, time.perf_counter())),
        )
    (first, started), (last, ended) = marks[0], marks[-1]
    return {
        "rate": (last - first) / (ended - started),
        "warm_up": started - began,
    }


def act(env, calls):
    game = dqnx.make_env(env)
    agent = dqnx.Learner(game.observation_space, game.action_space, preset="vanilla").agent
    observation = np.zeros(game.observation_space.shape, game.observation_space.dtype)
    agent.act(observation)
    started = time.perf_counter()
    for _ in range(calls):
        agent.act(observation)
    return {"rate": calls / (time.perf_counter() - started)}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    print(json.dumps({"rate": rate, "act": act}[job.pop("job")](**job)))
