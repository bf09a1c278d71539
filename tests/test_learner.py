"""A loop of the user's own."""

import os
import signal

import gymnasium as gym
import numpy as np
import probes
import pytest
import stored
from gymnasium import spaces
from helpers import QUICK, same_weights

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


def test_a_learner_takes_the_updates_that_it_owes_and_refuses_bad_steps():
    learner = dqnx.Learner(probes.Masked.observation_space, probes.Masked.action_space, **QUICK)
    env = probes.Masked()
    seen, info = env.reset(seed=0)
    for _ in range(3000):
        action = learner.act(seen, mask=info["action_mask"])
        following, reward, done, _, info = env.step(action)
        learner.observe(seen, action, reward, following, done, False, next_mask=info["action_mask"])
        seen, info = env.reset() if done else (following, info)
    for bad in [(0, 3, 0, 1), (0, 0, np.nan, 1), (0, 0, 0, 2)]:
        with pytest.raises(dqnx.InputError):
            learner.observe(*bad, True, False)
    assert (learner.steps, learner.updates) == (3000, 2992)
    np.testing.assert_allclose(learner.agent.q_values(0), 1.8, atol=0.3)


def test_a_learner_saves_and_goes_on_exactly(tmp_path):
    def play(reload_at):
        env = gym.make("CartPole-v1")
        learner = dqnx.Learner(env.observation_space, env.action_space, frame_stack=2, **QUICK)
        seen, _ = env.reset(seed=0)
        for step in range(300):
            action = learner.act(seen)
            if step in reload_at:
                learner.save(tmp_path)
                learner = dqnx.Learner.load(tmp_path)
            following, reward, terminated, truncated, _ = env.step(action)
            learner.observe(seen, action, reward, following, terminated, truncated)
            seen = env.reset()[0] if terminated or truncated else following
        return learner.agent

    assert same_weights(play([]), play([77, 201]))
    with pytest.raises(dqnx.InputError, match="already holds a run"):
        play([5])
    assert dqnx.load(tmp_path).step == 201


def test_ctrl_c_inside_an_update_leaves_a_learner_whole():
    learner = dqnx.Learner(probes.Probe.observation_space, probes.Probe.action_space, **QUICK)
    learn = learner._feed.stepper._absorb

    def interrupted(*arguments):
        result = learn(*arguments)
        os.kill(os.getpid(), signal.SIGINT)
        return result

    learner._feed.stepper._absorb = interrupted
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    with pytest.raises(KeyboardInterrupt):
        for _ in range(100):
            learner.observe([0], 0, 1, [0], True)
    assert learner.agent.step == learner.updates == 16


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_env_teaches_stacks_and_true_values(mode):
    class Late(probes.Recall):
        """Its final observation is like no other."""

        def move(self, action):
            seen, reward, ended, _, info = super().move(action)
            return seen - 5 * ended, reward, ended, False, info

    envs = gym.vector.SyncVectorEnv([Late] * 3, autoreset_mode=mode)
    learner = new_learner(num_envs=3, frame_stack=2, train_freq=15)
    seen, real_steps, resetting = envs.reset(seed=0)[0], 0, np.zeros(3, bool)
    for _ in range(1200):
        actions = learner.act(seen)
        following, rewards, terminated, truncated, info = envs.step(actions)
        final = np.stack(info["final_obs"]) if "final_obs" in info else following
        learner.observe(seen, actions, rewards, final, terminated, truncated)
        real_steps += (~resetting).sum()
        seen, resetting = following, terminated & (mode == "NextStep")
    assert learner.steps == real_steps
    assert dqnx.evaluate(learner.agent, Late, episodes=20).mean == 1
    np.testing.assert_allclose(learner.agent.q_values([[1], [1]]), 0.9, atol=0.1)


def test_several_envs_with_masks_save_and_go_on_exactly(tmp_path):
    def play(reload_at):
        envs = gym.vector.SyncVectorEnv([stored.drift(stored.VECTOR, masks=True)] * 3)
        spaces = envs.single_observation_space, envs.single_action_space
        learner = dqnx.Learner(*spaces, num_envs=3, frame_stack=2, **QUICK)
        seen, info = envs.reset(seed=0)
        for step in range(150):
            actions = learner.act(seen, mask=info["action_mask"])
            assert info["action_mask"][np.arange(3), actions].all()
            if step in reload_at:
                learner.save(tmp_path)
                learner = dqnx.Learner.load(tmp_path)
            following, rewards, terminated, truncated, info = envs.step(actions)
            step = (seen, actions, rewards, following, terminated, truncated)
            learner.observe(*step, next_mask=info["action_mask"])
            seen = following
        return learner.agent

    assert same_weights(play([]), play([41, 77]))


def test_a_batch_needs_a_row_for_each_env():
    learner, seen = new_learner(num_envs=2), np.zeros((2, 1))
    with pytest.raises(dqnx.InputError, match="a row for each of the 2 envs"):
        learner.observe(seen, [0, 1], 1.0, seen, [True, True])
    with pytest.raises(dqnx.InputError, match=r"shape \(3, 1\)"):
        learner.act(np.zeros((3, 1)))
    assert learner.steps == 0
    alone = new_learner(num_envs=1)
    assert alone.act([[0]]).shape == (1,) and alone.act([0]) in (0, 1)
