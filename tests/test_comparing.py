"""Wrappers, a rule of one's own beside the agent, and the numbers in `info`."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import probes
import pytest
from helpers import assert_same_log, quick, stop_at

import dqnx

BINS = "gymnasium.wrappers.DiscretizeAction(bins=5)"


def test_a_wrapper_from_a_package_needs_no_file(cli):
    assert cli("train", "Pendulum-v1", "--wrapper", BINS, "--steps", 320, "--out", "run")[0] == 0
    for words in ("eval", "run", "--episodes", 1), ("resume", "run", "--steps", 384):
        status, _, errors = cli(*words)
        assert status == 2 and "--wrapper" in errors
        assert cli(*words, "--wrapper", BINS)[0] == 0


def test_wrappers_go_on_in_order_and_stay_with_the_agent():
    def doubled(env):
        return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

    wrappers = [
        doubled,
        "gymnasium.wrappers:ClipReward(0, 1.5)",
        gym.wrappers.RecordEpisodeStatistics,
    ]
    agent = quick(probes.Constant, wrappers=wrappers, steps=32, eval_every=32).agent
    assert agent.score == dqnx.evaluate(agent, probes.Constant).mean == 7.5
    assert dqnx.evaluate(agent, probes.Constant, wrappers=[]).mean == 5


@pytest.mark.parametrize(
    ("wrapper", "words"),
    [
        ("gymnasium.wrappers:TimeLimit", "Its arguments go after its name"),
        ("gymnasium.wrappers:TimeLimit(open('ran', 'w'))", "must be plain values"),
        ("gymnasium.wrappers:TimeLimt", "Did you mean 'TimeLimit'"),
        (5, "a class or a function"),
    ],
)
def test_a_wrong_wrapper_is_named(wrapper, words):
    with pytest.raises(dqnx.InputError, match=words):
        quick("CartPole-v1", wrappers=[wrapper])


def test_a_rule_plays_the_episodes_that_an_agent_does():
    agent = quick("CartPole-v1", steps=64).agent
    own, theirs = (dqnx.evaluate(each, "CartPole-v1", seed=3) for each in (agent.act, agent))
    np.testing.assert_array_equal(own.returns, theirs.returns)
    assert dqnx.evaluate(lambda seen: [0.0], "Pendulum-v1", episodes=1).lengths.tolist() == [200]
    assert dqnx.evaluate(lambda seen, mask: int(np.argmax(mask)), probes.Masked).mean > 1


def test_the_command_takes_a_rule(cli):
    Path("rule.py").write_text("def right(seen):\n    return 1\n")
    out = cli("eval", "rule.py:right", "--env", "dqnx/Corridor-v0", "--json")[1]
    assert json.loads(out)["mean"] == 7


class Scored(probes.Probe):
    def move(self, action):
        info = {"is_success": np.bool_(self.t == 3), "=Score,": self.t, "name": "x", "nan": np.nan}
        return probes.ZERO + self.np_random.random(), 0, self.t == 3, False, info


def test_numbers_in_the_last_info_are_logged_and_reported(tmp_path):
    settings = {"steps": 64, "log_every": 2, "eval_every": 32, "checkpoint_every": 3}
    whole = quick(Scored, **settings)
    quick(Scored, **settings, out=tmp_path, callback=stop_at(10))
    run = dqnx.resume(tmp_path, env=Scored, progress=False)
    assert_same_log(whole.metrics, run.metrics)
    assert (
        np.nanmean(run.metrics["info_is_success"]) == run.metrics["eval_info_is_success"][-1] == 1
    )
    for player in run.agent, lambda seen: 0:
        assert dqnx.evaluate(player, Scored).info == {"is_success": 1, "_score_": 3}
    assert "info__score_" in (tmp_path / "metrics.csv").read_text().splitlines()[0]
    assert "is_success" in dqnx.report(run, out=tmp_path / "page.html").read_text()
