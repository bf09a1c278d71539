"""Probe envs whose Q-values are known, and tasks that the defaults must learn."""

import gymnasium as gym
import numpy as np
import probes
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward
from helpers import quick, train

import dqnx

CORRIDOR = "dqnx/Corridor-v0"
RIGHT = [4.58, 6.2, 8, 10]
close = np.testing.assert_allclose


@pytest.mark.parametrize("seed", range(5))
def test_the_textbook_agent_finds_the_exact_values(seed):
    run = train(CORRIDOR, preset="textbook", seed=seed)
    close(run.last.q_values([0, 1, 2, 3])[:, 1], RIGHT, atol=0.02)
    assert (run.episodes, run.updates) == (300, 16 * (run.steps - 15))
    assert dqnx.evaluate(run.agent, episodes=1).mean == 7


def test_one_textbook_update_by_hand():
    env = gym.make(CORRIDOR)
    settings = {"preset": "textbook", "learning_starts": 1, "gradient_steps": 1}
    learner = dqnx.Learner(env.observation_space, env.action_space, **settings)
    before = learner.agent
    hidden = before.network.torso.layers[0]
    assert hidden.weight.shape == (5, 16) and 0.25 < np.abs(hidden.weight).max() <= 0.3
    assert not hidden.bias.any()
    error = -1 + 0.9 * before.q_values(1).max() - before.q_values(0)[1]
    learner.observe(0, 1, -1, 1, False, False)
    close(learner.agent.network.output.bias, [0, 0.005 * 2 * error], rtol=1e-5)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_time_limit_is_not_an_ending(n_steps):
    close(quick(probes.Constant, n_steps=n_steps).last.q_values([0]), 10, atol=0.05)


def test_termination_is_an_ending():
    run = quick(probes.Constant, env_kwargs={"terminates": True})
    close(run.last.q_values([0]), 1, atol=0.02)


def test_a_reused_array_and_autoreset_leave_no_false_steps():
    q = quick(probes.Counter, num_envs=4).last.q_values([[0], [1], [2]])
    close(q.T, [[2.71, 1.9, 1]] * 2, atol=0.05)


def test_masks_bind_exploring_the_target_and_evaluation():
    run = quick(probes.Masked, eval_every=3000, double=True)
    close(run.last.q_values(1), [100, 1, 2], atol=0.3)
    close(run.last.q_values(0), 1.8, atol=0.3)
    assert run.last.act(1, mask=[0, 1, 1]) == 2
    with pytest.raises(dqnx.InputError, match="trained with action masks"):
        run.last.act(1)


def test_an_action_masks_method_over_each_dimension():
    agent = quick(probes.MaskMethod, steps=1000).last
    assert agent.act([0], mask=probes.MaskMethod().action_masks()).tolist() == [0, 2]
    assert dqnx.evaluate(agent, probes.MaskMethod, episodes=3).mean == 2


def test_stacked_frames_recall_a_hidden_cue():
    agent = quick(probes.Recall, frame_stack=2).last
    assert dqnx.evaluate(agent, probes.Recall, episodes=20).mean == 1
    env = dqnx.make_env(probes.Recall, agent=agent)
    env.reset(seed=1)
    assert agent.act(env.step(0)[0]) == env.unwrapped.cue
    assert dqnx.evaluate(agent, env, episodes=5).mean == 1


def test_random_logged_data_gives_the_optimal_values():
    env, generator = gym.make(CORRIDOR), np.random.default_rng(0)
    learner = dqnx.Learner(env.observation_space, env.action_space, gamma=0.9)
    seen, _ = env.reset()
    for action in generator.integers(2, size=12_000):
        following, reward, terminated, truncated, _ = env.step(action)
        learner.observe(seen, action, reward, following, terminated, truncated)
        seen = env.reset()[0] if terminated or truncated else following
    close(learner.agent.q_values([0, 1, 2, 3])[:, 1], RIGHT, atol=0.15)


@pytest.mark.parametrize(
    ("scale", "shift", "reward_scale"), [(1, 0, 1), (1000, 0, 0.001), (0.001, 0, 1000), (1, 500, 1)]
)
def test_defaults_do_not_care_about_units(scale, shift, reward_scale):
    def make():
        env = gym.make(CORRIDOR, scalar=True)
        space = gym.spaces.Box(-np.inf, np.inf, (1,))
        env = TransformObservation(env, lambda seen: seen * scale + shift, space)
        return TransformReward(env, lambda reward: reward * reward_scale)

    agent = train(make, steps=15_000, gamma=0.9, eval_every=0).last
    q = agent.q_values(np.arange(4)[:, None] / 5 * scale + shift)
    close(q[:, 1] / reward_scale, RIGHT, atol=0.25)


def test_a_feature_and_a_reward_that_wake_up_late():
    space, generator = gym.spaces.Box(-np.inf, np.inf, (2,)), np.random.default_rng(0)
    learner = dqnx.Learner(space, gym.spaces.Discrete(2), gamma=0.9)
    for step in range(36_000):
        awake = step >= 30_000 and generator.random() < 0.5
        seen, action = [generator.random(), float(awake)], generator.integers(2)
        learner.observe(seen, action, float(awake and action), seen, True, False)
        if step > 30_000 and step % 64 == 0:
            assert np.abs(learner.agent.q_values([[0.5, 0], [0.5, 1]])).max() < 3
    close(learner.agent.q_values([[0.5, 0], [0.5, 1]]), [[0, 0], [0, 1]], atol=0.1)


@pytest.mark.parametrize(
    ("env", "steps", "goal"),
    [("FrozenLake-v1", 80_000, 0.7), ("CliffWalking-v1", 40_000, -13), ("Taxi-v4", 60_000, 7.63)],
)
@pytest.mark.slow
def test_defaults_solve_the_toy_text_tasks(env, steps, goal):
    """In two seeds of three, so that one unlucky run decides nothing."""
    solved = 0
    for seed in range(3):
        run = train(env, steps=steps, eval_max_steps=200, seed=seed)
        solved += dqnx.evaluate(run.agent, episodes=1000).mean >= goal
        if solved == 2:
            break
    assert solved == 2


@pytest.mark.parametrize(
    "picture",
    [
        {"shape": (40, 40, 3)},
        {"shape": (2, 12, 20), "dtype": np.float32, "first": True},
        {"shape": (130, 200)},
    ],
)
@pytest.mark.slow
def test_defaults_learn_from_pixels(picture):
    run = train(probes.Spot, env_kwargs=picture, steps=2000, eval_every=0, buffer_size=2000)
    assert dqnx.evaluate(run.agent, probes.Spot, episodes=30).mean == 1


def test_a_users_own_torso_rule_and_exploration(tmp_path):
    def pessimist(ahead):
        return (np.arange(2) == ahead.next_target.argmin()).astype(float), 1.0

    def always_left(q, epsilon, key):
        return 0 * q.argmax()

    parts = {"network": probes.torso, "target": pessimist}
    run = quick(probes.Constant, out=tmp_path, **parts)
    close(run.last.q_values([0]), 20, atol=0.2)  # the bonus doubles the reward
    close(dqnx.load(tmp_path, network=probes.torso).q_values([0]), run.last.q_values([0]))
    with pytest.raises(dqnx.InputError, match="network of your own"):
        dqnx.load(tmp_path)
    lazy = quick(CORRIDOR, exploration=always_left, steps=200)
    assert lazy.metrics["exploring_return"].tolist() == [-20]
