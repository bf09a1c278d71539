"""Trains the default on one task of features.py. Takes the job as JSON, and prints its result."""

import json
import logging
import sys
import time

import psutil
import search

import dqnx


def judged(agent, env, score, episodes):
    if score == "lost_positions":
        return search.ways_to_beat(lambda seen, seat: agent.act(seen))
    if score == "against_search":
        return dqnx.evaluate(agent, opponent=search.four_in_a_row(4), episodes=episodes).points
    result = dqnx.evaluate(agent, env, episodes=episodes)
    if score == "wins":
        return result.wins / episodes
    if score == "team":
        return sum(result.seat_returns.values())
    return result.mean if score == "return" else result.info[score]


def train(env, target, seconds, settings, score, episodes, seed):
    """Both times count from the start of the process."""
    began = psutil.Process().create_time()
    budget = {"minutes": seconds / 60, "target_return": target}
    run = dqnx.train(env, seed=seed, progress=False, **budget | settings)
    return {
        "trained_in": round(time.time() - began, 1),
        "cpu_seconds": round(time.process_time(), 1),
        "steps": run.steps,
        "stopped_by": run.stopped_by,
        "random": float(next(x for x in run.metrics["random_return"] if x == x)),
        "score": judged(run.agent, env, score, episodes),
    }


if __name__ == "__main__":
    logging.getLogger("dqnx").setLevel(logging.ERROR)
    print(json.dumps(train(**json.loads(sys.argv[1]))))
