"""When a run ends: once it levels off, by the clock, or at exactly the steps given."""

import numpy as np
import probes
import pytest
from helpers import quick, same_weights, stop_at, train

import dqnx
from dqnx.reports.diagnosis import Log
from dqnx.run.plateau import has_levelled_off
from dqnx.storage.metrics import to_columns

# A tenth of the usual scale.
SMALL = {"steps": 10_000, "auto_stop": True, "eval_every": 500, "log_every": 500}


def stops_at(curve, noise=0.0, rewards=(0, 1)):
    """The step at which a run with this greedy score would stop, of a usual 250,000."""
    draws, rows = np.random.default_rng(0), []
    for step in range(10_000, 2_500_001, 10_000):
        score = curve(step) + noise * draws.normal() / 10**0.5
        row = {"step": step, "eval_return": score, "eval_std": noise, "random_return": 0}
        rows.append(row | {"random_std": 1, "reward_min": rewards[0], "reward_max": rewards[1]})
        if has_levelled_off(Log(to_columns(rows), dqnx.Settings()), step, 250_000):
            return step
    return None


def test_a_run_stops_soon_after_its_score_has_levelled_off():
    assert stops_at(lambda step: min(step / 30_000, 1) * 500) == 100_000
    assert 400_000 <= stops_at(lambda step: min(step / 400_000, 1) * 500, noise=50) <= 900_000


def test_a_run_goes_on_while_it_climbs():
    assert stops_at(lambda step: step**0.5, noise=20) is None


def test_a_run_that_has_learned_nothing_gets_its_usual_steps():
    assert stops_at(lambda step: 0) == 250_000


def test_no_reward_yet_is_not_being_done():
    assert stops_at(lambda step: 0, rewards=(0, 0)) is None


def test_a_real_run_says_why_it_stopped_and_stops_there_after_a_resume(tmp_path, capsys):
    whole = dqnx.train(probes.Recall, frame_stack=2, **SMALL)
    assert whole.stopped_by == "plateau" and 4000 <= whole.steps <= 10_000
    assert "no longer improving" in capsys.readouterr().err
    train(probes.Recall, frame_stack=2, **SMALL, out=tmp_path, callback=stop_at(1000))
    for _ in range(2):
        assert same_weights(dqnx.resume(tmp_path, env=probes.Recall).last, whole.last)
    assert dqnx.resume(tmp_path, env=probes.Recall, steps=12_000).steps == 12_000


def test_an_unrewarded_run_ends_at_its_limit_and_says_so(capsys):
    run = dqnx.train(lambda: probes.Constant(0), **SMALL | {"steps": 400, "eval_every": 100})
    assert (run.steps, run.stopped_by) == (4000, "finished")
    assert "no reward has been found" in capsys.readouterr().err


def test_minutes_or_steps_whichever_ends_first(tmp_path):
    assert quick(probes.Constant, steps=64, minutes=10).stopped_by == "finished"
    run = quick(probes.Constant, steps=10**8, minutes=0.02, eval_every=10**8, out=tmp_path)
    assert run.stopped_by == "minutes" and run.agent.score == 5
    assert run.metrics["seconds"][-1] >= 1.2
    again = dqnx.resume(tmp_path, env=probes.Constant, progress=False)
    assert (again.steps, again.stopped_by) == (run.steps, "minutes")
    longer = dqnx.resume(
        tmp_path, env=probes.Constant, minutes=0.05 + run.metrics["seconds"][-1] / 60
    )
    assert longer.steps > run.steps


@pytest.mark.parametrize(
    "given", [{"steps": 320}, {"episodes": 5}, {"minutes": 1}, {"eval_every": 0}]
)
def test_a_given_budget_is_not_cut_short(given):
    spaces = probes.Probe.observation_space, probes.Probe.action_space
    assert dqnx.Learner(*spaces).settings.auto_stop
    assert not dqnx.Learner(*spaces, **given).settings.auto_stop


def test_a_sweep_compares_at_equal_steps():
    from dqnx.studies.study import design

    settings = design("CartPole-v1", {}).settings
    assert (settings.steps, settings.auto_stop) == (250_000, False)
