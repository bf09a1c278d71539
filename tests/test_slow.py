"""Envs that take milliseconds a step: how they are told apart, and where they then step."""

import contextlib
import dataclasses
import math
import os
import threading
import time

import gymnasium as gym
import numpy as np
import probes
import pytest
from helpers import quick, same_weights, stop_at, train

import dqnx
from dqnx.envs import cost
from dqnx.envs.base import IDLE, Cost, Pool
from dqnx.envs.placement import in_workers
from dqnx.envs.sources import open_source
from dqnx.evaluation.episodes import Evaluator
from dqnx.evaluation.judge import Judge
from dqnx.feeds import python
from dqnx.reports.diagnosis import Log
from dqnx.run import cadence, display, plateau
from dqnx.run.forecast import Forecast
from dqnx.settings import Task, read_config, resolve
from dqnx.storage.metrics import to_columns
from dqnx.studies import study

SLOW = Task("vector", slow=True, workers=100)


def delayed(seconds=0.003, computes=False, name="CartPole-v1"):
    """Defined inside, so that a worker gets it by value and imports no tests."""

    class Delayed(gym.Wrapper):
        def step(self, action):
            until = time.thread_time() + seconds * computes
            while time.thread_time() < until:
                pass
            time.sleep(seconds * (not computes))
            return self.env.step(action)

    return lambda: Delayed(gym.make(name))


@contextlib.contextmanager
def examined(env, workers=0):
    with open_source(env, {}) as source:
        source.examine(source.layout(dqnx.Settings()), workers, training=True)
        yield source


def test_the_clock_tells_cheap_envs_from_those_that_wait_or_compute():
    def cost_of(env):
        with examined(env, workers=1) as source:
            return source.cost

    assert not cost_of("CartPole-v1").slow and not cost_of(gym.make("CartPole-v1")).slow
    waiting, computing = cost_of(delayed()), cost_of(delayed(computes=True))
    assert waiting.slow and waiting.waits and computing.slow
    assert cost_of(delayed()()).slow


def test_a_busy_machine_makes_no_env_slow(monkeypatch):
    class Machine:
        now = queued = cpu = 0.0

    def cost_of(*steps):
        watch = cost.Stopwatch()
        for computing, waiting, queued in steps:
            for times in watch.steps, watch.resets:
                with cost._timing(times):
                    Machine.now += computing + waiting + queued
                    Machine.cpu, Machine.queued = Machine.cpu + computing, Machine.queued + queued
        return watch.cost()

    clock = {"perf_counter": lambda: Machine.now, "process_time": lambda: Machine.cpu}
    monkeypatch.setattr(cost, "time", type("Clock", (), clock))
    monkeypatch.setattr(cost, "_queued_seconds", lambda: Machine.queued)
    assert not cost_of(*[(1e-4, 0, 0.05)] * 10).slow
    assert not cost_of(*[(1.0, 0, 0)] * 2, *[(1e-4, 0.05, 0)] * 5, *[(1e-4, 0, 0)] * 3).slow
    crowded = cost_of(*[(0.005, 0, 0.05)] * 10)
    assert crowded.slow and not crowded.waits


def test_slowness_changes_only_the_default_and_never_what_is_given():
    usual, slow = resolve(Task("vector"), None, {}), resolve(SLOW, None, {})
    assert slow.gradient_steps / slow.train_freq > usual.gradient_steps / usual.train_freq
    assert (usual.workers, slow.workers) == (0, slow.num_envs)
    assert resolve(SLOW, None, usual.as_dict()) == usual
    assert resolve(SLOW, "vanilla", {}) == resolve(Task("vector"), "vanilla", {})


@pytest.mark.parametrize(
    ("task", "given", "envs", "workers"),
    [
        ({"workers": 2}, {}, 8, 2),
        ({"workers": 1}, {}, 8, 0),
        ({}, {"num_envs": 1}, 1, 0),
        ({}, {"workers": 3}, 8, 3),
        ({}, {"workers": 32}, 32, 32),
        ({"workers": 0, "on_cluster": True}, {}, 8, 8),
    ],
)
def test_every_worker_has_an_env(task, given, envs, workers):
    s = resolve(dataclasses.replace(SLOW, **task), None, given)
    assert (s.num_envs, s.workers) == (envs, workers)


@pytest.mark.slow
def test_a_slow_run_says_what_the_clock_decided_and_its_config_repeats_it(tmp_path, capsys):
    given = {"steps": 640, "num_envs": 2, "eval_every": 320}
    run = dqnx.train(delayed(), **given, out=tmp_path)
    said = capsys.readouterr().err
    assert "The env is slow" in said and "gradient_steps=32" in said and "workers=2" in said
    preset, settings = read_config(tmp_path / "config.toml")
    assert settings["workers"] == 2
    again = train("CartPole-v1", preset=preset, **settings | {"workers": 0})
    assert same_weights(again.last, run.last) and same_weights(again.agent, run.agent)
    assert again.agent.score == run.agent.score


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"), [("lock", "pickle"), ("error", "no licence"), ("state", "differently")]
)
def test_an_env_that_cannot_be_moved_stays(fault, words):
    home, make, lock = os.getpid(), delayed(), threading.Lock() if fault == "lock" else None

    def env():
        with lock or contextlib.nullcontext():
            if os.getpid() != home and fault == "error":
                raise RuntimeError("no licence")
            return gym.wrappers.TransformReward(make(), lambda r: r + (os.getpid() == home))

    with examined(env) as source:
        assert source.cost.slow and words in source.stays_because
        s = resolve(source.task(source.parts()), None, {})
    assert s.workers == 0
    # Nor does it move when it is only evaluated on, by a run that has workers.
    with open_source(env, {}) as source:
        source.examine(layout := source.layout(s))
        with contextlib.closing(source.pool(layout, dataclasses.replace(s, workers=2), 2)) as pool:
            assert len(pool.envs) == 2


@pytest.mark.slow
def test_the_rows_of_a_sweep_are_timed_as_one_and_leave_the_cores_to_its_jobs(monkeypatch):
    monkeypatch.setattr(cost.Stopwatch, "cost", lambda _: Cost(step=1.0))
    monkeypatch.setattr("dqnx.envs.gym.GymSource._try_a_worker", lambda *_: 4)
    timed = study.design("CartPole-v1", {})
    assert timed.task.slow and timed.settings.workers == 0
    overruled = study.design("CartPole-v1", {}, slow=False)
    assert overruled.settings == resolve(Task("vector"), None, {"auto_stop": False})


def gated(gate):
    """A pool of any kind. The reset with seed 2 cannot end until `gate` exists."""

    class Gated(Pool):
        def __init__(self, first, size):
            self.first, self.size = first, size

        def reset(self, index, seed):
            gate.with_name(f"began {seed}").touch()
            deadline = time.monotonic() + 60
            while seed == 2 and not gate.exists():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            return bytes([self.first + index, seed])

        def step(self, actions):
            return [IDLE if action is None else (bytes(action), 0.0, 0) for action in actions]

        def whose_turn(self, index):
            return self.first + index, os.getpid()

    return Gated


@pytest.mark.slow
def test_the_others_step_while_an_env_is_reset_ahead(tmp_path):
    gate = tmp_path / "gate"
    with contextlib.closing(in_workers(gated(gate), 2, 2, None, standby=True)) as pool:
        assert pool.reset_all({0: 0, 1: 1}) == {0: b"\0\0", 1: b"\1\1"}
        _, playing = pool.ask("whose_turn", 1)
        pool.expect(1, 2)
        while not (tmp_path / "began 2").exists():
            assert pool.step([[3], [4, 5]]) == [(b"\3", 0, 0), (b"\4\5", 0, 0)]
        assert pool.step([[6], None]) == [(b"\6", 0, 0), IDLE]
        gate.touch()
        assert pool.reset(1, 2) == b"\1\2"
        index, spare = pool.ask("whose_turn", 1)
        assert index == 1 and spare != playing
        pool.expect(1, 7)
        assert pool.reset(1, 8) == b"\1\x08"  # A hint is only a hint.


@pytest.mark.slow
def test_spare_copies_change_nothing(monkeypatch):
    settings = {"steps": 400, "num_envs": 2}
    inside = quick("CartPole-v1", **settings).last
    monkeypatch.setattr(cost.Stopwatch, "cost", lambda _: Cost(reset=1.0))
    assert same_weights(quick("CartPole-v1", **settings, workers=2).last, inside)


def test_checkpoints_fall_due_by_the_clock_and_change_nothing(tmp_path, monkeypatch):
    settings = {"steps": 40, "num_envs": 2}
    plain, saved = quick("CartPole-v1", **settings), []
    monkeypatch.setattr(cadence, "SAVE_SECONDS", 0)
    monkeypatch.setattr(python, "TURN_SECONDS", -1)
    monkeypatch.setattr(
        "dqnx.run.recorder.Recorder.save", lambda _, last, *__: saved.append(last.step)
    )
    assert same_weights(quick("CartPole-v1", **settings).last, plain.last)
    quick("CartPole-v1", **settings, checkpoint_every=0)
    assert saved == [*range(2, 41, 2), 40]


def test_progress_shows_between_rows_with_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(display, "QUIET_SECONDS", -math.inf)
    monkeypatch.setattr(display, "BEAT_SECONDS", 0.001)
    steps, shown = iter(range(1000)), threading.Event()

    def now():
        if (step := next(steps)) == 4:
            shown.set()
        return {"step": step, "episodes": 0, "epsilon": 1.0, "seconds": 60.0 * step}

    with display.Display(dqnx.Settings(steps=50), True).live(now):
        assert shown.wait(60)
    lines = capsys.readouterr().err.splitlines()
    assert "left" not in lines[0] and lines[3].endswith("(47 min left)")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"steps": 1000}, "70 s left"),
        ({"steps": 1000, "minutes": 2}, "10 s left"),
        ({"steps": 1000, "auto_stop": True}, "about 70 s left"),
        ({"steps": 200, "auto_stop": True}, "at most 3 min left"),
        ({"steps": None, "episodes": 7230}, "2.0 h left"),
    ],
)
def test_the_time_left_leaves_out_the_start(settings, words):
    forecast = Forecast(dqnx.Settings(**settings))
    moments = (100, 0), (200, 100), (300, 110)
    said = [forecast.words({"step": n, "episodes": n / 10, "seconds": t}) for n, t in moments]
    assert said[-1] == words


class Long(probes.Probe):
    def move(self, action):
        return probes.ZERO, 1 + 0.01 * self.np_random.random(), False, self.t == 50, {}


@pytest.mark.parametrize("limited", [False, True])
def test_a_judge_keeps_to_its_allowance(limited):
    env = (lambda: gym.wrappers.TimeLimit(Long(), 50)) if limited else Long
    agent = dataclasses.replace(quick(env, steps=32).agent, score=50)
    with examined(env) as source:
        pool = source.pool(agent.model.layout, agent.settings, 5)
        judge = Judge(Evaluator(pool, source, 0), seed=0, episodes=5)

        def within(steps, action):
            judge.allow(steps)
            return action(), judge.charge(0)

        assert within(0, lambda: judge.score(agent, False)[1]) == (50, 50)
        leader = dataclasses.replace(agent, score=55)
        assert judge.prefers(agent, leader, {})  # One episode cannot tell them apart.
        assert 200 <= within(400, lambda: judge.score(agent, True))[1] <= 400
        assert within(math.inf, lambda: judge.score(agent, False)[1])[0] == 250
        assert not judge.prefers(agent, leader, {})
        assert within(200, lambda: judge.confirms(agent, 49, 0)) == (False, 0)
        assert within(600, lambda: judge.confirms(agent, 49, 0)) == (True, 250)
        assert within(600, lambda: judge.confirms(agent, 51, 0)) == (False, 250)
        later = dataclasses.replace(agent, step=100_000)
        assert 100 <= within(300, lambda: judge.playoff(later, agent, 0))[1] <= 300


@pytest.mark.slow
@pytest.mark.parametrize("target", [None, 40])
def test_evaluations_keep_to_their_limit_also_across_a_resume(target, tmp_path):
    played = []

    class Counted(Long):
        def move(self, action):
            played.append(action)
            return super().move(action)

    def run(**more):
        slow = resolve(SLOW, None, {})
        names = "eval_limit", "eval_every", "eval_episodes", "log_every"
        settings = {name: getattr(slow, name) for name in names} | more
        return quick(Long, eval_env=Counted, steps=6000, target_return=target, **settings)

    whole = run()
    assert 0 < len(played) <= (len(played) + whole.steps) / 5
    assert whole.stopped_by == ("target_return" if target else "finished")
    run(out=tmp_path, callback=stop_at(1000))
    again = dqnx.resume(tmp_path, env=Long, eval_env=Counted, progress=False)
    assert (again.steps, again.agent.score) == (whole.steps, whole.agent.score)


@pytest.mark.parametrize(("rises_until", "levelled"), [(5000, True), (20_000, False)])
def test_with_few_evaluations_exploring_returns_say_when_to_stop(rises_until, levelled):
    rows = [
        {"step": step, "exploring_return": min(step, rises_until) + 10 * np.sin(step)}
        for step in range(500, 20_001, 500)
    ]
    rows[0] |= {"eval_return": 0, "random_return": 0, "random_std": 1}
    log = Log(to_columns(rows), resolve(SLOW, None, {}))
    assert plateau.has_levelled_off(log, 20_000, 20_000) == levelled
