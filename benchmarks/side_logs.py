"""dqnx's side of the benchmark on logs. Takes the job as JSON, and prints its result."""

import json
import logging
import resource
import sys
import time
from pathlib import Path

import numpy as np
from log_tasks import EPISODES, POLICIES, TASKS, log_file, train_agents, true_score, true_value

import dqnx
from dqnx.seeds import derive_seed

RANKED = ("expert", "fair", "middling", "poor")


def standards(folder, task):
    """The score of each logging policy, and the true value of each agent. Made on first use."""
    file = folder / f"{task}.json"
    if not file.exists():
        if not (folder / f"{task}-expert.safetensors").exists():
            train_agents(task, folder)
        agents = {name: dqnx.load(folder / f"{task}-{name}.safetensors") for name in RANKED}
        values = {name: true_value(task, agent) for name, agent in agents.items()}
        values["random"] = true_value(task, agents["expert"], epsilon=1)
        scores = {"expert": true_score(task, agents["expert"])}
        for kind, (name, epsilon) in POLICIES.items():
            if epsilon:
                log = dqnx.record(agents[name], TASKS[task][0], episodes=300, epsilon=epsilon)
                scores[kind] = log.returns.mean()
        scores["mixed"] = np.mean(list(scores.values()))
        file.write_text(json.dumps([scores, values]))
    return json.loads(file.read_text())


def _share(value, standard):
    return round((value - standard["random"]) / (standard["expert"] - standard["random"]), 4)


def _estimate(agent, data, truth, values):
    try:
        value = dqnx.estimate(agent, data)
        found = {"mean": value.mean, "low": value.low, "high": value.high}
    except dqnx.Uncovered:
        return {}
    return {name: _share(each, values) for name, each in (found | {"truth": truth()}).items()}


def cases(folder, task, seed, kinds, sizes):
    """Each log's own agent is estimated, and on mixed logs also those of `RANKED`."""
    scores, values = standards(folder, task)
    results = []
    for kind, rows in ((kind, rows) for kind in kinds for rows in sizes):
        data = dqnx.Dataset(**np.load(log_file(task, folder, kind, rows, seed)))
        used = time.process_time()
        run = dqnx.fit(data, seed=seed, progress=False)
        case = {"task": task, "kind": kind, "rows": rows, "seed": seed, "updates": run.updates}
        case["cpu_seconds"] = round(time.process_time() - used, 1)
        case["score"] = _share(true_score(task, run.agent), scores)
        case["logger"] = _share(scores[kind], scores)
        estimates = {"own": _estimate(run, data, lambda r=run: true_value(task, r.agent), values)}
        for name in RANKED if kind == "mixed" else ():
            agent = folder / f"{task}-{name}.safetensors"
            estimates[name] = _estimate(agent, data, lambda n=name: values[n], values)
        results.append(case | {"estimates": estimates})
    return {"cases": results}


def for_peer(folder, task, seed):
    standards(folder, task)
    episodes = [derive_seed(derive_seed(0, "test"), n) for n in range(max(EPISODES[task], 100))]
    return {"file": str(log_file(task, folder, "mixed", 100_000, seed)), "episode_seeds": episodes}


def race(folder, task, seed, goal):
    """The time until an agent of the run scores `goal`, with compiling, and without scoring."""
    arrays, fit, kept = dict(np.load(for_peer(folder, task, seed)["file"])), dqnx.fit, []
    began, used = time.perf_counter(), time.process_time()

    def keep(progress):
        kept.append((progress.agent, time.perf_counter() - began, time.process_time() - used))

    run = fit(dqnx.Dataset(**arrays), seed=seed, progress=False, callback=keep)
    result = {"score": true_score(task, run.agent), "whole_cpu_seconds": kept[-1][2]}
    for place in sorted({int(1.4**power) - 1 for power in range(20)} & {*range(len(kept))}):
        agent, seconds, cpu_seconds = kept[place]
        if true_score(task, agent) >= goal:
            return result | {"step": agent.step, "fit_seconds": seconds, "cpu_seconds": cpu_seconds}
    return result


def write_large(folder, file):
    import duckdb

    table = duckdb.sql(
        """SELECT range // 100 AS episode, round(random(), 4) AS a, round(random(), 4) AS b,
            round(random(), 4) AS c, ['sun', 'rain'][1 + range % 2] AS weather, range % 3 AS action,
            round(random(), 2) AS reward, range % 100 = 99 AS terminated FROM range(10000000)"""
    )
    table.write_csv(file + ".csv")
    table.write_parquet(file + ".parquet")
    return {}


def read_large(folder, file):
    read, began, used = dqnx.Dataset.read, time.perf_counter(), time.process_time()
    result = {"rows": len(read(file)), "file_mb": Path(file).stat().st_size >> 20}
    result |= {
        "read_seconds": time.perf_counter() - began,
        "cpu_seconds": time.process_time() - used,
    }
    return result | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}


if __name__ == "__main__":
    logging.getLogger("dqnx").setLevel(logging.ERROR)
    arguments = json.loads(sys.argv[1])
    function, folder = globals()[arguments.pop("function")], arguments.pop("folder")
    print(json.dumps(function(folder and Path(folder), **arguments)))
