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


def act(env, preset, calls):
    game = dqnx.make_env(env)
    agent = dqnx.Learner(game.observation_space, game.action_space, preset=preset).agent
    observation = np.zeros(game.observation_space.shape, game.observation_space.dtype)
    agent.act(observation)
    started = time.perf_counter()
    for _ in range(calls):
        agent.act(observation)
    return {"rate": calls / (time.perf_counter() - started)}


def score_after(seconds, env, **settings):
    """The last agent's, after that long a training with compiling left out."""
    times = []

    def out_of_time(progress):
        times.append(time.perf_counter())
        return times[-1] - times[0] > seconds

    run = dqnx.train(
        env, **settings, eval_every=0, log_every=512, progress=False, callback=out_of_time
    )
    return dqnx.evaluate(run.last, episodes=30).mean


def scores(tasks, settings, seeds):
    return {
        "scores": {
            env: [score_after(seconds, env, **settings, seed=seed) for seed in seeds]
            for env, seconds in tasks.items()
        }
    }


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    print(json.dumps({"rate": rate, "act": act, "scores": scores}[job.pop("job")](**job)))
