"""Each symptom on a run that is made to fail that way, and none on healthy runs."""

from pathlib import Path

import probes
import pytest
from helpers import quick, train

from dqnx.reports.diagnosis import diagnose
from dqnx.settings import Task, resolve
from dqnx.storage.metrics import read_columns

EVALUATED = {"eval_every": 500, "log_every": 250}


def symptoms(run):
    return {finding.symptom: str(finding) for finding in run.diagnose()}


def test_flat_from_the_start():
    found = symptoms(quick("MountainCar-v0", steps=1000, **EVALUATED))
    assert "Every episode timed out, and every reward was -1" in found["no_signal"]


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
    assert "frame_stack" in found["greedy_worse"]
    assert "no better than a random policy's" in found["no_better_than_random"]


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
def test_healthy_runs_raise_nothing(env, settings):
    assert symptoms(train(env, **settings)) == {}


def test_the_log_of_a_healthy_cartpole_run_raises_nothing():
    with (Path(__file__).with_name("fixtures") / "healthy-cartpole.csv").open() as lines:
        columns, _ = read_columns(lines)
    assert columns["step"][-1] == 250_000
    assert diagnose(columns, resolve(Task("vector"), None, {})) == []
