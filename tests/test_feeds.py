import gymnasium as gym
import numpy as np
import probes
import pytest
from helpers import quick, train

import dqnx


@pytest.mark.parametrize("length", [{"steps": 1000}, {"episodes": 70, "held_actions": 0}])
@pytest.mark.slow
def test_both_feeds_give_the_same_run(length):
    settings = {"overlap": False, "frame_stack": 2, "eval_episodes": 2, "log_every": 300} | length
    compiled, stepped = (train(env, **settings) for env in (probes.Walk, probes.PythonWalk))
    assert compiled.updates == stepped.updates > 0
    for name in ("step", "episodes", "exploring_return", "episode_length", "eval_return"):
        np.testing.assert_array_equal(compiled.metrics[name], stepped.metrics[name])
    for one, other in zip(compiled.last.policy.weights, stepped.last.policy.weights, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


@pytest.mark.slow
def test_a_compiled_env_with_a_dict_and_a_mask():
    agent = quick(probes.JaxCoin, steps=1000).last
    assert dqnx.evaluate(agent, probes.JaxCoin, episodes=60).mean == 1
    env = dqnx.make_env(probes.JaxCoin)
    seen, info = env.reset(seed=0)
    assert agent.act(seen, mask=info["action_mask"]) == seen["side"]


def test_nan_from_a_compiled_env_stops_the_run():
    with pytest.raises(dqnx.RunError, match="At step 1, env 0: The reward is NaN"):
        quick(probes.JaxCoin(poison=True))


@pytest.mark.slow
def test_an_agent_from_pgx_plays_the_original_minatar():
    import minatar.gym

    run = train("pgx/minatar-breakout", steps=160_000, eval_every=0)
    minatar.gym.register_envs()
    scores = [dqnx.evaluate(run.agent, env).mean for env in (None, "MinAtar/Breakout-v1")]
    assert min(scores) > 3
    assert scores[0] == pytest.approx(scores[1], rel=0.3)


def test_gymnax_time_limits_are_not_endings():
    pytest.importorskip("gymnax", reason="it pins an older Gymnasium, so .ci/run installs it last")
    # No step starts from a final state here, and with a high γ its guessed value runs away.
    settings = {"env_kwargs": {"max_steps_in_episode": 3}, "gamma": 0.5, "eval_every": 3000}
    run = quick("gymnax/CartPole-v1", **settings)
    assert run.agent.score == 3
    np.testing.assert_allclose(run.last.q_values(np.zeros(4)), 2, atol=0.1)  # 1.75 if it ended
    assert dqnx.evaluate(run.agent, gym.make("CartPole-v1"), episodes=1).mean > 3
