"""Learning from logs: against whoever made them, against the truth, and beside d3rlpy."""

import json
import sys
from pathlib import Path
from statistics import mean

from harness import job, new_folder, no_cache, python_of, seeds
from scipy.stats import spearmanr

TASKS = ("CartPole", "LunarLander", "Taxi", "Stock")
KINDS, SIZES = ("random", "middling", "expert", "mixed"), (10_000, 100_000)
PEERS, PEER_STEPS = ("DiscreteCQL", "DiscreteBCQ", "DiscreteBC"), 20_000


def _ours(function, folder, **arguments):
    return job("side_logs.py", sys.executable, function=function, folder=folder, **arguments)


def logs(options):
    """`fit` and `estimate` on logs of four tasks. Scores run from 0 (random) to 1 (expert)."""
    folder, cases = new_folder(), []
    for task in options.games or TASKS:
        for seed in seeds(options):
            for case in _ours("cases", folder, task=task, seed=seed, kinds=KINDS, sizes=SIZES)[
                "cases"
            ]:
                print(json.dumps(case), flush=True)
                cases.append(case)
    summarize(cases)


def summarize(cases):
    leads = [case["score"] - case["logger"] for case in cases]
    print(f"Mean score {mean(case['score'] for case in cases):.3f}; least lead {min(leads):.3f}")
    asked = [each for case in cases for each in case["estimates"].values()]
    given = [each for each in asked if "mean" in each]
    near = sum(abs(each["mean"] - each["truth"]) <= 0.1 for each in given)
    covered = sum(each["low"] <= each["truth"] <= each["high"] for each in given)
    print(f"{len(given)} numbers for {len(asked)} agents: {near} near, {covered} covered")
    for case in cases:
        pairs = [(e["mean"], e["truth"]) for e in case["estimates"].values() if "mean" in e]
        if len(pairs) > 2:
            rank = spearmanr(*zip(*pairs, strict=True)).statistic
            print(f"{case['task']}, {case['rows']:,} rows: {len(pairs)} agents rank at {rank:.2f}")


def d3rlpy(options):
    """d3rlpy's three algorithms on the large mixed logs, and how soon `fit` matches the best."""
    folder = new_folder()
    for task in options.games or TASKS:
        for seed in seeds(options):
            log = _ours("for_peer", folder, task=task, seed=seed)
            shared = {"task": task, "seed": seed, "steps": PEER_STEPS, "file": log["file"]}
            shared["episode_seeds"] = log["episode_seeds"]
            peers = {n: job("side_d3rlpy.py", python_of("d3rlpy"), name=n, **shared) for n in PEERS}
            best = max(peer["score"] for peer in peers.values())
            with no_cache():
                ours = _ours("race", folder, task=task, seed=seed, goal=best)
            print(task, peers, ours, flush=True)


def reading(options):
    """Reading ten million rows."""
    file = str(Path(new_folder()) / "log")
    _ours("write_large", None, file=file)
    for suffix in ".csv", ".parquet":
        print(suffix, _ours("read_large", None, file=file + suffix))
