"""Q is a true mean, and the agent that is kept is not the one that was lucky."""

import dataclasses
import functools

import numpy as np
import probes
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import QUICK, train

import dqnx
from dqnx.envs.sources import open_source
from dqnx.evaluation.episodes import Evaluator
from dqnx.evaluation.judge import Judge
from dqnx.settings import Task, resolve


@pytest.mark.parametrize(
    "space",
    [Box(0, 1, (1,)), Box(0, 1, (5, 5, 1), bool), Box(0, 255, (28, 28), np.uint8)],
    ids=["vector", "grid", "pixels"],
)
@pytest.mark.slow
def test_the_default_q_is_the_mean_of_what_was_paid(space):
    learner = dqnx.Learner(space, Discrete(1), learning_rate=1e-4, buffer_size=20_000)
    seen, values = np.zeros(space.shape, space.dtype), []
    for step in range(20_000):
        learner.observe(seen, 0, -50.0 if step % 100 == 99 else 1.0, seen, True)
        if step >= 15_000 and step % 250 == 0:
            values.append(learner.agent.q_values(seen)[0])
    assert np.mean(values) == pytest.approx(0.49, abs=0.15)


def test_only_ataris_default_leans_on_clipped_rewards():
    own, atari = (resolve(Task("pixels", atari=flag), None, {}) for flag in (False, True))
    assert (own.head, own.priority_beta, own.max_grad_norm) == ("scalar", 1, 0)
    assert (atari.head, atari.clip_rewards) == ("quantile", True)


def always(action, step):
    learner = dqnx.Learner(probes.Probe.observation_space, Discrete(2), **QUICK)
    for chosen in [0, 1] * 100:
        learner.observe([0], chosen, float(chosen == action), [0], True)
    return dataclasses.replace(learner.agent, step=step, score=1.0)


def judge(loss, seed):
    source, s = open_source(functools.partial(probes.Bet, loss), {}), dqnx.Settings()
    return Judge(Evaluator(source.pool(source.layout(s), s, 10), source, 0), seed, episodes=10)


@pytest.mark.parametrize("steps", [2000, 100_000])
def test_a_lucky_gambler_loses_the_playoff_on_any_seed(steps):
    safe, gambler = always(0, steps), always(1, 100)
    for seed in range(20):
        assert judge(-1000, seed=seed).playoff(safe, gambler, risk=1001) == 0


def test_a_leader_that_is_really_better_stays():
    timid, bold = always(0, 100_000), always(1, 100)
    for seed in range(5):
        assert judge(-20, seed=seed).playoff(timid, bold, risk=21) is None
        assert judge(-1000, seed=seed).playoff(always(1, 100_000), always(0, 100), 1001) is None


def test_a_lucky_gambler_does_not_confirm_a_target():
    gambler = always(1, 100)
    for seed in range(20):
        assert not judge(-1000, seed=seed).confirms(gambler, target=0.5, risk=1001)


def test_a_run_keeps_the_agent_that_gave_up_gambling_and_calls_it_no_collapse(tmp_path):
    class Lesson(probes.Bet):
        """The loss only begins to come after a while, so the first agents gamble."""

        count = 0

        def move(self, action):
            self.count += 1
            self.loss = -1000 if self.count > 500 else 1
            return super().move(action)

    exam = functools.partial(probes.Bet, -1000)
    run = train(lambda: Lesson(1), eval_env=exam, steps=24_000, eval_every=1000, out=tmp_path)
    assert np.nanmax(run.metrics["eval_return"]) == 1
    assert run.agent.act([0]) == dqnx.load(tmp_path).act([0]) == 0
    assert "collapse" not in [finding.symptom for finding in run.diagnose()]
