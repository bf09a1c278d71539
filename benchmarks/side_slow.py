"""One of dqnx's jobs for `slow.py`. Takes it as JSON, and prints its result as JSON."""

import json
import logging
import sys
import time
from statistics import mean

from slow import outside_returns
from zoo import THRESHOLDS

import dqnx

CHECK_EVERY, CHECK_EPISODES = 1000, 20
# To spare time, an agent fails at once if this many episodes are far from the threshold.
FIRST_EPISODES, FAR = 4, 0.4


def passes(agent, task):
    threshold, returns = THRESHOLDS[task], []
    for total in outside_returns(agent.act, task, CHECK_EPISODES):
        returns.append(total)
        if len(returns) == FIRST_EPISODES and mean(returns) < threshold - FAR * abs(threshold):
            return False
    return mean(returns) >= threshold


def steps_to_threshold(task, settings, seed):
    """Or None, if the run ends first."""
    run = dqnx.train(
        task,
        **settings | {"eval_every": 0, "log_every": CHECK_EVERY, "seed": seed},
        progress=False,
        callback=lambda progress: passes(progress.agent, task),
    )
    return run.steps if passes(run.last, task) else None
