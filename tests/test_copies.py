"""Envs as people write them: over one simulator, with their own order, or with no chance."""

import random
import socket

import gymnasium as gym
import numpy as np
import probes
import pytest
from helpers import quick, same_weights, stop_at, train

import dqnx
from dqnx.envs.base import Habits
from dqnx.envs.sources import open_source


def habits(make):
    with open_source(make, {}) as source:
        source.examine(source.layout(dqnx.Settings()))
        return source.habits


class Shared(probes.Probe):
    """A thin class over a simulator that exists once. The best return is 20."""

    simulator = {}  # noqa: RUF012

    def __init__(self, seeded=True):
        self.seeded = seeded

    def reset(self, *, seed=None, options=None):
        self.simulator.update(t=0, draws=np.random.default_rng(seed if self.seeded else None))
        return self._show(), {}

    def step(self, action):
        reward = float(action == self.simulator["side"])
        self.simulator["t"] += 1
        return self._show(), reward, False, self.simulator["t"] >= 20, {}

    def _show(self):
        self.simulator["side"] = self.simulator["draws"].integers(2)
        return [self.simulator["side"]]


class Rows(probes.Probe):
    """Ignores its seed, and walks through 50 rows. Their mean is 24.5."""

    row = -1

    def reset(self, *, seed=None, options=None):
        self.row = (self.row + 1) % 50
        return probes.ZERO, {}

    def step(self, action):
        return probes.ZERO, self.row, True, False, {}


class Noisy(probes.Probe):
    def __init__(self, draw):
        self.draw = draw

    def move(self, action):
        return [self.draw() < 0.5], float(action), self.t == 30, False, {}


class Backtest(probes.Probe):
    played = 0

    def __init__(self, crash=0.0):
        self.crash = crash

    def move(self, action):
        Backtest.played += 1
        crashes = self.t == 1500 and self.crash and self.np_random.random() < self.crash
        return [np.sin(self.t)], -1000 if crashes else action, False, self.t == 1500, {}


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        ("CartPole-v1", Habits()),
        ("Taxi-v4", Habits()),
        (lambda: Noisy(random.random), Habits()),
        (lambda: Noisy(np.random.rand), Habits()),
        (lambda: Noisy(random.Random().random), Habits(follows_seed=False)),
        (Shared, Habits(shared=True, follows_seed=False)),
        (lambda: Shared(seeded=False), Habits(shared=True, follows_seed=False)),
        (Rows, Habits(follows_seed=False, own_order=True)),
        (Backtest, Habits(may_repeat=True)),
    ],
)
def test_a_few_steps_show_how_copies_behave(make, expected):
    before = random.getstate()
    found = habits(make)
    assert (found.shared, found.own_order) == (expected.shared, expected.own_order)
    # Noise that no seed controls can repeat by chance, once in a thousand times.
    assert found == expected or not expected.follows_seed
    assert random.getstate() == before


@pytest.mark.slow
def test_one_simulator_gets_one_copy_and_resumes_exactly(tmp_path, capsys):
    settings = {"steps": 3000, "eval_every": 1000, "log_every": 250}
    run = dqnx.train(Shared, **settings)
    assert "on 1 copy of the env, since" in capsys.readouterr().err
    assert run.agent.score == dqnx.evaluate(run.agent, Shared).mean == 20
    train(Shared, **settings, out=tmp_path, callback=stop_at(1250))
    assert same_weights(dqnx.resume(tmp_path, env=Shared, progress=False).last, run.last)
    with pytest.raises(dqnx.InputError, match="disturb each other"):
        train(Shared, num_envs=4)


@pytest.mark.slow
def test_with_workers_each_process_has_a_simulator_of_its_own():
    run = quick(Shared, workers=2, steps=1000, eval_every=1000)
    assert (run.settings.num_envs, run.agent.score) == (2, 20)


def test_an_env_that_holds_a_port_trains_and_evaluates():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    class Linked(probes.Coin):
        def __init__(self):
            with socket.socket() as link:
                link.bind(("127.0.0.1", port))
                self.link = link.dup()

        def close(self):
            self.link.close()

    run = train(Linked, steps=1000)
    assert run.settings.num_envs == 1 and run.agent.score is not None
    assert len(dqnx.evaluate(run.agent, Linked).returns) == 100
    with pytest.raises(dqnx.InputError, match="Leave workers out"):
        train(Linked, workers=2)


def test_an_env_with_its_own_order_is_scored_on_all_its_rows():
    run = train(Rows, steps=400)
    assert run.settings.num_envs == 1
    assert dqnx.evaluate(run.agent, Rows).mean == 24.5


def test_an_episode_that_repeats_is_not_played_again():
    Backtest.played = 0
    run = train(Backtest, steps=6000, eval_every=2000)
    assert Backtest.played - 6000 <= 2 * 6000
    Backtest.played = 0
    result = dqnx.evaluate(run.agent, Backtest)
    assert result.lengths.tolist() == [1500] * 100 and Backtest.played < 3100


def test_an_episode_that_only_seems_to_repeat_is_played_each_time():
    agent = quick(Backtest, steps=32).agent
    returns = dqnx.evaluate(agent, lambda: Backtest(crash=0.2), episodes=60).returns
    assert 0 < (returns < returns.max() - 900).sum() < 30


class OwnNormalizer(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_mean = np.zeros(4)

    def observation(self, observation):
        self.running_mean += 0.01 * (observation - self.running_mean)
        return observation - self.running_mean


@pytest.mark.parametrize(
    "wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward, OwnNormalizer]
)
def test_a_wrapper_with_running_statistics_is_refused_by_name(wrapper):
    with pytest.raises(dqnx.InputError, match=f"{wrapper.__name__} keeps running statistics"):
        train(lambda: gym.wrappers.RecordEpisodeStatistics(wrapper(gym.make("CartPole-v1"))))


def test_a_time_limit_that_was_wrapped_by_hand_is_the_cap(caplog):
    def make():
        return gym.wrappers.TimeLimit(Noisy(lambda: 0), 12_000)

    class Endless(Noisy):
        def move(self, action):
            return [0], 1, False, False, {}

    agent = quick(make, steps=32).agent
    result = dqnx.evaluate(agent, gym.wrappers.TimeLimit(Endless(None), 12_000), episodes=1)
    assert result.mean == 12_000 and not caplog.text


def test_an_eval_env_with_the_same_id_gets_no_env_kwargs():
    corridor = {"env_kwargs": {"length": 9, "scalar": True}, "eval_every": 64, "steps": 64}
    with pytest.raises(dqnx.InputError, match="but eval_env has"):
        quick("dqnx/Corridor-v0", eval_env="dqnx/Corridor-v0", **corridor)


def returning(step=(probes.ZERO, 0, True, False, {}), info=None):
    members = {"begin": lambda _: (probes.ZERO, info), "move": lambda *_: step}
    return type("Env", (probes.Probe,), members)


class Series(dict):
    """Like a row of a DataFrame, it has keys and no truth value."""

    __bool__ = None


def test_loose_infos_and_flags_are_taken():
    step = probes.ZERO, np.ones(1), np.array([1]), None, Series(price=1)
    assert quick(returning(step), steps=32).episodes == 32


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (returning((probes.ZERO, 0, True)), "returned 3 values"),
        (lambda: gym.wrappers.TimeLimit(returning((probes.ZERO, 0, True))(), 5), "3 values"),
        (returning((probes.ZERO, 0, True, False, 0.5)), "float as its info"),
        (returning(info=3), "int as its info"),
        (returning((probes.ZERO, 0, np.ones(2), False, {})), "must be one True or False"),
        (type("DummyVecEnv", (probes.Constant,), {"step_wait": None}), "a vector of envs"),
    ],
)
def test_a_wrong_return_value_is_named(env, words):
    with pytest.raises((dqnx.InputError, dqnx.RunError), match=words):
        quick(env)
