"""Slow simulators: the score for a number of steps, and how many envs can step at once."""

import sys
from statistics import geometric_mean, mean, median, stdev

import gymnasium
from harness import job, python_of, seeds, timed
from peers import as_vanilla
from zoo import THRESHOLDS, TUNED

HIGHWAY, HIGHWAY_STEPS = "highway_env:highway-fast-v0", 20_000
HIGHWAY_EPISODES = 100


def outside_returns(act, task, episodes):
    """The check that both sides get: greedy episodes on seeds that neither has trained on."""
    with gymnasium.make(task) as env:
        for episode in range(episodes):
            (seen, _), total, over = env.reset(seed=1_000_000 + episode), 0.0, False
            while not over:
                seen, reward, terminated, truncated, _ = env.step(act(seen))
                total, over = total + float(reward), terminated or truncated
            yield total


def ours(name, **arguments):
    return job("side_slow.py", sys.executable, job=name, **arguments)


def few_steps(options):
    """Steps to the threshold: the default for slow envs, and the zoo's settings."""
    ratios = []
    for task in options.games or THRESHOLDS:
        limit, medians = TUNED[task]["steps"], []
        for side, settings in ("slow default", None), ("zoo", as_vanilla(TUNED[task])):
            steps = ours("few_steps", task=task, settings=settings, seeds=[*seeds(options)])[
                "steps"
            ]
            # A run that never passes counts at the zoo's whole budget.
            medians.append(median(count or limit for count in steps))
            print(f"{task}, {side}: median {medians[-1]:,} of {steps}", flush=True)
        ratios.append(medians[1] / medians[0])
    print(f"Steps to the threshold: {geometric_mean(ratios):.1f}x fewer")


def highway(options):
    """highway-fast-v0, beside the recipe in highway-env's docs. It needs highway-env."""

    def show(side, result):
        returns = result["returns"]
        print(
            f"{side}: {mean(returns):.1f} ± {stdev(returns) / len(returns) ** 0.5:.1f} after "
            f"{result['wall']:.0f} s, {result['cpu']:.0f} s of CPU",
            flush=True,
        )

    python = python_of("peers")
    timed(python, "-m", "pip", "install", "-q", "highway-env==1.12.2")
    for seed in seeds(options):
        arguments = {"seed": seed, "episodes": HIGHWAY_EPISODES}
        show("Stable-Baselines3", job("side_slow_sb3.py", python, **arguments))
        for result in ours("highway", **arguments)["stages"]:
            show(f"dqnx at step {result['steps']:,}", result)


def cluster(options):
    """32 envs that wait 20 ms: in one worker, in 32, and in 32 on two Ray nodes on loopback."""
    for name, value in ours("cluster").items():
        print(f"{name}: {value}")
