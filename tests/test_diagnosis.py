"""Each symptom on a run that is made to fail that way, and none on healthy runs."""

import re
from pathlib import Path

import gymnasium as gym
import probes
import pytest
from helpers import quick, train

from dqnx.reports.diagnosis import diagnose
from dqnx.settings import Settings, Task, resolve
from dqnx.storage.metrics import read_columns, to_columns

EVALUATED = {"eval_every": 500, "log_every": 250}


def symptoms(run):
    return {finding.symptom: str(finding) for finding in run.diagnose()}


def test_flat_from_the_start():
    found = symptoms(quick("MountainCar-v0", steps=1000, **EVALUATED))
    assert "Every episode timed out, and every reward was -1" in found["no_signal"]


def advised(finding):
    return dict(re.findall(r"(\w+)=([\w.]*\w)", finding.advice))


class Climb(probes.Probe):
    """Pays for 25 steps up in a row. A step down goes back to the start."""

    def begin(self):
        self.height = 0
        return [0], {}

    def move(self, action):
        self.height = (self.height + 1) * action
        return [self.height], float(self.height == 25), self.height == 25, self.t == 100, {}


class Patience(probes.Probe):
    """Pays a little for giving up at once, or much more after 60 steps that offer no choice."""

    def move(self, action):
        if self.t == 1 and action:
            return probes.ZERO, 0.01, True, False, {}
        return [self.t], float(self.t == 60), self.t == 60, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "failing", "symptom"),
    [
        (Climb, {"held_actions": 0, "epsilon_end": 1, "steps": 12_000}, "no_signal"),
        (Patience, {"gamma": 0.8, "steps": 30_000, "epsilon_end": 0.3}, "short_sighted"),
    ],
)
def test_taking_the_advice_cures_the_run(env, failing, symptom):
    run = train(env, **failing)
    (finding,) = [finding for finding in run.diagnose() if finding.symptom == symptom]
    cured = train(env, **failing | advised(finding))
    assert symptom not in symptoms(cured) and cured.agent.score == 1
    assert run.agent.score < 1 or symptom == "no_signal"  # With nothing learned, its score is luck.


def diagnosed(settings, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    usual = {"eval_std": 0, "random_std": 0, "reward_min": -1, "reward_max": 0}
    log = to_columns([usual | row | {"step": step} for step, row in enumerate(rows)])
    return {finding.symptom: finding for finding in diagnose(log, settings)}


def test_a_hair_between_greedy_and_exploring_play_is_no_symptom():
    returns = {"eval_return": [-15] * 3, "exploring_return": [-14.97] * 3}
    assert "greedy_worse" not in diagnosed(Settings(), **returns, random_return=[-14.98] * 3)


def test_a_run_that_ends_below_random_play_is_named():
    found = diagnosed(Settings(), eval_return=[-9, -30, -31], random_return=[-10] * 3)
    assert "ends at -31, below a random policy's -10" in found["no_better_than_random"].seen


@pytest.mark.parametrize("kind", ["vector", "grid", "pixels"])
def test_no_advice_names_what_is_already_on(kind):
    s = resolve(Task(kind), None, {})
    failing = {"eval_return": [9, -5, -5], "random_return": [0] * 3, "q_mean": [1e6] * 3}
    found = diagnosed(s, **failing, eval_top_action=[1] * 3, dead_units=[1] * 3)
    assert {"collapse", "exploding_q", "one_action"} <= found.keys()
    for finding in found.values():
        assert all(str(getattr(s, name)) != value for name, value in advised(finding).items())


def test_solved_then_collapsed():
    class Fickle(probes.Probe):
        flipped = False

        def move(self, action):
            return probes.ZERO, float(action != self.flipped), True, False, {}

    class Lesson(Fickle):
        count = 0

        def begin(self):
            self.count += 1
            self.flipped = self.count > 1200
            return super().begin()

    run = quick(Lesson, eval_env=Fickle, buffer_size=200, eval_episodes=40, **EVALUATED)
    assert "reached 1, then fell to 0" in symptoms(run)["collapse"]


def test_q_explodes():
    def greedy_for_more(ahead):
        return 1.2 * (ahead.next_target == ahead.next_target.max())

    run = quick(probes.Constant, target=greedy_for_more, **EVALUATED)
    assert "no policy can earn more than ±10" in symptoms(run)["exploding_q"]


def test_always_the_same_action():
    def dead(shape, key):
        return lambda seen: 0 * seen

    run = quick("CartPole-v1", network=dead, **EVALUATED)
    assert "one action 100% of the time" in symptoms(run)["one_action"]


def test_plays_worse_than_it_trained():
    class Combination(probes.Probe):
        """Pays for each change of action, which nothing in the observation shows."""

        def move(self, action):
            reward, self.last = self.t > 1 and action != self.last, action
            return probes.ZERO, float(reward), False, self.t == 20, {}

    found = symptoms(quick(Combination, **EVALUATED))
    assert "memory=True" in found["greedy_worse"]
    assert "no better than a random policy's" in found["no_better_than_random"]


@pytest.mark.slow
def test_the_categorical_support_is_too_narrow():
    run = quick(probes.Constant, head="categorical", v_min=-2, v_max=2, steps=1000, log_every=250)
    assert "outside the atoms" in symptoms(run)["clipped_support"]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Blackjack-v1", {"steps": 40_000}),
        ("dqnx/Corridor-v0", {"preset": "textbook", "eval_every": 300}),
        ("dqnx/Corridor-v0", {"preset": "rainbow", "steps": 3000, "eval_every": 1000}),
    ],
)
@pytest.mark.slow
def test_healthy_runs_raise_nothing(env, settings):
    assert symptoms(train(env, **settings)) == {}


def test_the_log_of_a_healthy_cartpole_run_raises_nothing():
    with (Path(__file__).with_name("fixtures") / "healthy-cartpole.csv").open() as lines:
        columns, _ = read_columns(lines)
    assert columns["step"][-1] == 250_000
    assert diagnose(columns, resolve(Task("vector"), None, {})) == []


@pytest.mark.slow
def test_memory_is_advised_where_the_past_tells_more_and_only_there():
    def without_velocities(env):
        return gym.wrappers.TransformObservation(env, lambda x: x[::2], gym.spaces.Box(-5, 5, (2,)))

    settings = {"steps": 10_000, "eval_episodes": 2}
    found = symptoms(train("CartPole-v1", wrappers=without_velocities, **settings))
    assert "Try memory=True." in found["needs_memory"]
    for env in ("CartPole-v1", "Acrobot-v1"):
        assert "needs_memory" not in symptoms(train(env, **settings))
