"""A loop of the user's own."""

import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import QUICK

import dqnx


def new_learner(**settings):
    return dqnx.Learner(
        probes.Probe.observation_space, probes.Probe.action_space, **QUICK | settings
    )


@pytest.mark.parametrize("turn", [1, 3])
def test_stacks_from_interleaved_envs_are_refused(turn):
    learner, places = new_learner(frame_stack=2), [0, 1000]
    with pytest.raises(dqnx.InputError, match="several envs in turn"):
        for step in range(200):
            env = step // turn % 2
            learner.observe([places[env]], 0, 0, [places[env] + 1], False)
            places[env] += 1


def test_interleaved_envs_that_look_alike_are_refused():
    learner, envs = new_learner(frame_stack=2), [probes.Recall(), probes.Recall()]
    seen = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    with pytest.raises(dqnx.InputError, match="several envs in turn"):
        for index in [0, 1] * 200:
            following, reward, ended, _, _ = envs[index].step(0)
            learner.observe(seen[index], 0, reward, following, ended)
            seen[index] = envs[index].reset()[0] if ended else following


def test_episodes_may_be_dropped_without_a_word():
    learner = new_learner(frame_stack=2)
    for place in [0, 1, 2] * 100:
        learner.observe([place], 0, 0, [place + 1], False)
    assert learner.steps == 300


def test_the_first_mask_of_an_episode_is_the_one_that_act_was_given():
    def bonus_for_each_allowed(ahead):
        return np.zeros(2), (ahead.target > -np.inf).sum()

    learner = new_learner(target=bonus_for_each_allowed)
    for _ in range(600):
        action = learner.act([0], mask=[0, 1])
        learner.observe([0], action, 0, [1], True)
    assert learner.agent.q_values([0])[1] == pytest.approx(1, abs=0.1)


def test_a_refused_step_does_not_turn_masks_on():
    learner = new_learner()
    with pytest.raises(dqnx.InputError, match="NaN"):
        learner.observe([0], 0, 0, [np.nan], False, mask=[1, 1], next_mask=[1, 1])
    learner.observe([0], 0, 0, [0], False)
    assert learner.steps == 1


def test_a_batch_is_refused():
    learner = dqnx.Learner(spaces.Box(0, 1, (2,)), spaces.Discrete(2), **QUICK)
    batch = np.zeros((3, 2))
    with pytest.raises(dqnx.InputError, match="batch"):
        learner.observe(batch, [0, 1, 0], np.ones(3), batch, np.zeros(3, bool))
