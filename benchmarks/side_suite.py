"""Trains the default on one task of the suite. Takes the job as JSON, and prints its result."""

import json
import logging
import sys
import time

from suite import HELD_OUT, TUNED_ON

import dqnx


def score(task, seeds, settings):
    env, steps, options = (TUNED_ON | HELD_OUT)[task]
    results = []
    for seed in seeds:
        started = time.perf_counter()
        run = dqnx.train(env, steps=steps, seed=seed, progress=False, **options | settings)
        seconds = time.perf_counter() - started
        episodes = 20 if task == "FlappyBird" else 200
        mean = dqnx.evaluate(run.agent, env, episodes=episodes).mean
        symptoms = [finding.symptom for finding in run.diagnose()]
        results.append({"score": mean, "seconds": seconds, "symptoms": symptoms})
    return {"runs": results}


if __name__ == "__main__":
    logging.getLogger("dqnx").setLevel(logging.ERROR)
    print(json.dumps(score(**json.loads(sys.argv[1]))))
