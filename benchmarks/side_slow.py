"""One of dqnx's jobs for `slow.py`. Takes it as JSON, and prints its result as JSON."""

import contextlib
import json
import logging
import sys
import time
from pathlib import Path
from statistics import mean, median

import gymnasium
import psutil
from slow import HIGHWAY, HIGHWAY_STEPS, outside_returns
from zoo import THRESHOLDS, TUNED

import dqnx
from dqnx.envs.sources import open_source
from dqnx.settings import Task, resolve
from dqnx.settings.presets import SLOW_LEARNING

HIGHWAY_EARLY_STEPS = 4000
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


def few_steps(task, settings, seeds):
    """With no settings, takes those that a delay would lead to, and skips the delay."""
    if settings is None:
        settings = resolve(Task("vector", slow=True), None, {"steps": TUNED[task]["steps"]})
        settings = settings.as_dict()
    return {"steps": [steps_to_threshold(task, settings, seed) for seed in seeds]}


def cpu_seconds():
    """Of this process and its workers, living or not."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(member.cpu_times()[:4]) for member in family)


def highway(seed, episodes):
    """One run with no setting but `steps`. Its early agent is scored once the run is over."""
    wall, cpu, stages = time.perf_counter(), cpu_seconds(), []

    def note(steps, agent):
        times = {"wall": time.perf_counter() - wall, "cpu": cpu_seconds() - cpu}
        stages.append(({"steps": steps} | times, agent))

    def note_early(progress):
        if not stages and progress.steps >= HIGHWAY_EARLY_STEPS:
            note(progress.steps, progress.agent)

    run = dqnx.train(HIGHWAY, steps=HIGHWAY_STEPS, seed=seed, callback=note_early)
    note(run.steps, run.agent)
    for stage, agent in stages:
        stage["returns"] = list(outside_returns(agent.act, HIGHWAY, episodes))
    return {"stages": [stage for stage, _ in stages]}


class Waiting(gymnasium.Wrapper):
    def __init__(self, seconds=0.02):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.seconds = seconds

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        return self.env.step(action)


def rate(steps, env=Waiting, every=320, **settings):
    """Steps a second after the first two rows, which hold the compiling, and the last agent."""
    marks = []
    run = dqnx.train(
        env,
        **{"num_envs": 32, "eval_every": 0, "log_every": every} | settings,
        steps=steps,
        progress=False,
        callback=lambda progress: marks.append((progress.steps, time.perf_counter())),
    )
    (first, began), (last, ended) = marks[1], marks[-1]
    return (last - first) / (ended - began), run.last


def round_trip(workers, address):
    """Milliseconds for a round of envs that take no time."""
    with open_source(Waiting, {"seconds": 0}) as source:
        source.cluster, s = address, dqnx.Settings(workers=workers)
        source.examine(source.layout(s), workers)
        with contextlib.closing(source.pool(source.layout(s), s, workers)) as pool:
            times = []
            for seed in range(40):
                pool.reset_all(dict.fromkeys(range(workers), seed))
                for _ in range(5):  # CartPole cannot fall so soon
                    began = time.perf_counter()
                    pool.step([0] * workers)
                    times.append(time.perf_counter() - began)
    return 1000 * median(times)


def cluster():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from helpers import same_weights
    from test_cluster import two_nodes

    slow = resolve(Task("vector", slow=True), None, {}).as_dict()
    learning = {name: slow[name] for name in SLOW_LEARNING["vector"]}
    learner, _ = rate(12_800, "CartPole-v1", 1600, **learning)
    one, _ = rate(1280, workers=1)
    local, local_agent = rate(9600, workers=32)
    with two_nodes() as (address, _):
        spread, agent = rate(9600, workers=32, ray=address)
        trips = {f"{n} on Ray": round_trip(n, address) for n in (2, 16)}
    trips |= {f"{n} local": round_trip(n, None) for n in (2, 16)}
    return {
        "steps a second": {"learner alone": learner, "one": one, "local": local, "Ray": spread},
        "speed-up": {"local": local / one, "Ray": spread / one},
        "same weights": same_weights(local_agent, agent),
        "ms a round, by workers": trips,
    }


if __name__ == "__main__":
    logging.getLogger("dqnx").setLevel(logging.ERROR)
    job = json.loads(sys.argv[1])
    jobs = {"few_steps": few_steps, "highway": highway, "cluster": cluster}
    print(json.dumps(jobs[job.pop("job")](**job)))
