import dataclasses
import functools
import time
from pathlib import Path

import numpy as np
import probes
import psutil
import pytest
from helpers import QUICK, quick, same_weights

import dqnx
from dqnx.reports import statistics
from dqnx.settings import read_config
from dqnx.studies import jobs, runners, study, tune
from dqnx.studies.comparison import compare
from dqnx.studies.fingerprint import fingerprint

CORRIDOR = "dqnx/Corridor-v0"
SHORT = QUICK | {"steps": 600, "eval_every": 200, "eval_episodes": 2, "progress": False}


def test_statistics_by_hand():
    value, low, high = statistics.estimate([np.array([-100.0, 1, 2, 3, 4, 5, 6, 900])])
    assert low < value == 3.5 < high
    assert statistics.estimate([np.array([1.0, 3.0])]).high == pytest.approx(2 + 21.205, abs=1e-3)
    # Tasks that differ add no uncertainty.
    assert statistics.estimate([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
    assert statistics.chance_to_beat([[1, 3], [5]], [[1, 2], [0]]) == (0.625 + 1) / 2
    table = str(compare({"E": {"a\x1b": [1.0], "b": []}, "F": {"a\x1b": [2, 3], "b": [4, 5]}}, {}))
    assert "\x1b" not in table and "all envs" in table


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize("shape", ["normal", "exponential"])
def test_an_interval_covers_what_it_says(seeds, tasks, shape):
    draw = getattr(np.random.default_rng(0), shape)
    truth = statistics.interquartile_mean(*(n + draw(size=100_000) for n in range(tasks)))
    _, low, high = statistics.estimate([n + draw(size=(4000, seeds)) for n in range(tasks)])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94


def test_a_fingerprint_tells_experiments_apart():
    def paying(reward):
        return lambda: probes.Constant(reward)

    def with_table(*values):
        return type("Env", (probes.Constant,), {"table": np.array(values)})

    def makers():
        return [
            *(paying(1), paying(2), paying({"a": [1]}), paying({"a": [2]})),
            *(functools.partial(probes.Constant, 1), functools.partial(probes.Constant, 2)),
            *(lambda: probes.Constant(1), lambda: probes.Constant(2), lambda: probes.Counter(1)),
            *(with_table(1, 2), with_table(1, 3), "CartPole-v1", "CartPole-v0"),
        ]

    prints, again = ([fingerprint({"env": make}) for make in makers()] for _ in range(2))
    assert prints == again
    assert len({str(each) for each in prints}) == len(prints)


def test_a_sweep_refuses_another_env_or_init_of_the_same_name(tmp_path):
    def sweep(reward, init_seed):
        init = quick(probes.Constant, steps=32, seed=init_seed).last
        env = functools.partial(probes.Constant, reward)
        return dqnx.sweep(env, init=init, seeds=1, out=tmp_path, **SHORT).rows[0].scores

    assert sweep(1, 0) == (5,)
    for other, piece in ((2, 0), "env.arguments"), ((1, 1), "init.weights"):
        with pytest.raises(dqnx.InputError, match=piece):
            sweep(*other)
    next(tmp_path.rglob("score.json")).write_text("")
    assert sweep(1, 0) == (5,)


def test_jobs_fit_in_memory_and_each_has_a_card(monkeypatch):
    monkeypatch.setattr(runners, "free_bytes", lambda: 10e9)
    assert runners.LocalRunner(8, job_bytes=4e9).slots == 2
    monkeypatch.setattr(runners, "on_cpu", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,6")
    monkeypatch.setattr(runners.loky, "ProcessPoolExecutor", lambda *_, env, **__: (*env.items(),))
    runner = runners.LocalRunner(None, job_bytes=1e9)
    cards = [dict(runner._new_lane())["CUDA_VISIBLE_DEVICES"] for _ in range(runner.slots)]
    assert cards == ["3", "5", "6"]


def test_a_sweep_is_ordinary_runs_and_survives_failures(tmp_path):
    def env(fault=None):  # a local function, as a notebook's is
        return probes.Faulty(fault)

    faults = [{}, {"fault": "raise"}, {"fault": "exit"}]
    result = dqnx.sweep(env, vary={"env_kwargs": faults}, seeds=2, out=tmp_path, **SHORT)
    assert [row.scores for row in result.rows] == [(9, 9), (), ()]
    assert len(result.failures) == 4 and "the simulator broke" in str(result)
    cell = dqnx.load(tmp_path / "env" / "env_kwargs=" / "seed-1")
    assert same_weights(cell, quick(env, **SHORT, seed=1).agent)


@pytest.mark.slow
def test_the_same_command_finishes_a_killed_sweep(start, cli):
    words = ["sweep", CORRIDOR, "--preset", "textbook", "--episodes", 600, "--out", "s"]
    words += ["--vary", "net_arch=[16],[8,8]", "--seeds", 3, "--checkpoint-every", 500]
    process = start(*words)
    while not (done := list(Path().glob("s/*/*/*/score.json"))) and process.poll() is None:
        time.sleep(0.01)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    psutil.wait_procs(workers, timeout=2)
    finished = {file: file.stat().st_mtime_ns for file in done[0].parent.rglob("*")}
    assert len(list(Path().glob("s/*/*/*/score.json"))) < 6
    status, table, _ = cli(*words)
    assert status == 0 and "net_arch=8x8" in table and "P(beats first)" in table
    assert len(list(Path().glob("s/*/*/*/score.json"))) == 6
    assert {file: file.stat().st_mtime_ns for file in finished} == finished
    status, _, errors = cli(*words, "--gamma", 0.5)
    assert status == 2 and "gamma=0.9, and this one has 0.5" in errors


@pytest.mark.parametrize("vary", ["gama=1", "gamma=0.9,7", "gamma", "preset=vanilla,x", "seed=1,2"])
def test_a_bad_grid_is_refused_before_any_work(cli, vary):
    assert cli("sweep", CORRIDOR, "--vary", vary, "--out", "s")[0] == 2
    assert not Path("s").exists()


@pytest.mark.slow
def test_tune_checks_the_winner_and_goes_on(tmp_path):
    fixed = {name: SHORT[name] for name in SHORT.keys() - {"learning_rate"}}
    fixed |= {"n_steps": 1, "batch_size": 32, "held_actions": 0, "tau": 1, "optimizer": "sgd"}
    fixed |= {"out": tmp_path, "seeds": 2, "eval_every": 100}
    first = dqnx.tune("CartPole-v1", trials=2, **fixed)
    stamp = (tmp_path / "trials/0/score.json").stat().st_mtime_ns
    result = dqnx.tune("CartPole-v1", trials=4, **fixed)
    assert result.trials[:2] == first.trials and len(result.trials) == 4
    assert (tmp_path / "trials/0/score.json").stat().st_mtime_ns == stamp
    assert [len(row.scores) for row in result.comparison.rows] == [2, 2]


@pytest.mark.parametrize("check_scores", [{"default": 1, "trial": 2}, {"default": 2, "trial": 1}])
def test_tune_keeps_the_winner_only_if_it_wins_on_fresh_seeds(check_scores, tmp_path, monkeypatch):
    def scored(job):
        row = job.folder.parent.name.partition("-")[0]
        return {"score": check_scores.get(row, job.settings["learning_rate"]), "greedy": []}

    monkeypatch.setattr(jobs.Job, "result", scored)
    result = dqnx.tune("CartPole-v1", trials=4, seeds=2, out=tmp_path, progress=False)
    best_rate = max(trial["settings"]["learning_rate"] for trial in result.trials)
    wins = check_scores["trial"] > check_scores["default"]
    assert (result.confirmed, result.winner["learning_rate"]) == (wins, best_rate)
    assert read_config(result.config)[1]["learning_rate"] == (best_rate if wins else 1e-3)


def test_a_trial_below_the_median_is_stopped(tmp_path):
    curves = [[1, 1, 1, 1, 1], [2, 6, 3, 3, 3], [9, 9, 9, 9, 9]]
    bars = tune._bars({n: {"score": 0, "greedy": curve} for n, curve in enumerate(curves)})
    assert bars == (None, 6, 6, 6, 6)
    given = {name: value for name, value in SHORT.items() if name != "progress"}
    job = study.design(probes.Constant, study.merged(given, {})).job(tmp_path)
    assert dataclasses.replace(job, bars=bars).run() == {"greedy": [5, 5]}
