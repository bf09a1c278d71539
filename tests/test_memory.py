import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import probes
import pytest
from gymnasium import spaces
from helpers import assert_resumes_exactly, close, same_weights, train
from hypothesis import given, settings
from hypothesis import strategies as st

import dqnx
from dqnx.learning.bellman import traced_surplus
from dqnx.model.memory import Memory, Recall
from dqnx.replay.flags import ENDED, EXPLORED, FIRST, TERMINAL
from dqnx.replay.readers import Sequences
from dqnx.replay.ring import Ring
from dqnx.replay.steps import Steps

SMALL = {
    **{"memory": True, "memory_units": 8, "memory_width": 32, "net_arch": [16]},
    **{"sequence_length": 8, "batch_size": 64, "num_envs": 4, "eval_every": 0},
    **{"train_freq": 32, "gradient_steps": 4, "target_update_interval": 32, "tau": 0.3},
    **{"epsilon_steps": 2000, "gamma": 0.9},
}


class Later(probes.Probe):
    """A cue, three blanks, and then 1 for naming the cue."""

    def __init__(self, space=probes.Probe.observation_space, masked=False):
        self.observation_space = space
        self.info = {"action_mask": [1, 1]} if masked else {}
        space.seed(0)
        self.views = [space.sample() for _ in range(4)]

    def begin(self):
        self.cue = int(self.np_random.integers(2))
        return self.views[self.cue], self.info

    def move(self, action):
        reward = float(self.t == 4 and action == self.cue)
        return self.views[3 if self.t == 3 else 2], reward, self.t == 4, False, self.info


class JaxLater(dqnx.CompiledEnv):
    observation_space, action_space = spaces.Box(-1, 3, (2,)), spaces.Discrete(2)

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (cue, 0), jnp.float32([2 * cue - 1, 0])

    def step(self, state, action, key):
        cue, t = state[0], state[1] + 1
        return (cue, t), jnp.float32([0, t]), (t == 4) & (action == cue), t == 4, False


def test_a_sequence_is_its_steps_one_by_one_in_values_and_gradients():
    keys = jax.random.split(jax.random.key(0), 3)
    features, start = jax.random.normal(keys[0], (2, 6, 5)), jax.random.normal(keys[1], (2, 8))
    first, actions = jnp.zeros((2, 6), bool).at[0, 3].set(True), jnp.ones((2, 6, 2))

    def at_once(memory, features):
        recall = Recall(actions.reshape(12, 2), jnp.repeat(start, 6, 0), first)
        return memory(features.reshape(12, 5), recall)[0].reshape(2, 6, -1)

    def one_by_one(memory, features):
        carry, outputs = start, []
        for t in range(6):
            carry = jnp.where(first[:, t, None], 0, carry)
            output, carry = memory(features[:, t], Recall(actions[:, t], carry))
            outputs.append(output)
        return jnp.stack(outputs, 1)

    def results(form):
        loss = jax.value_and_grad(lambda both: jnp.sin(form(*both)).sum())
        with jax.default_matmul_precision("highest"):  # A GPU's default keeps only 10 bits.
            return jax.tree.leaves(jax.jit(loss)((Memory(5, 2, 4, 7, keys[2]), features)))

    for ours, naive in zip(results(at_once), results(one_by_one), strict=True):
        close(ours, naive, rtol=1e-3, atol=1e-4)


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_sequences_give_the_lambda_returns_of_a_naive_sum(seed):
    draws, gamma, decay, span = np.random.default_rng(seed), 0.9, 0.7, 5
    endings = draws.choice([0, 0, 0, ENDED, ENDED | TERMINAL], (12, 2))
    flags = endings | FIRST * np.vstack([[1, 1], endings[:-1] > 0])
    flags |= EXPLORED * (draws.random(flags.shape) < 0.2)
    rewards, values = np.float32(draws.normal(size=(2, 12, 2)))
    frames = jnp.arange(24, dtype=jnp.uint32).reshape(12, 2, 1)
    ring = Ring(24, 2, 12, 1, 1, np.dtype(np.uint32))
    steps = Steps(frames, jnp.zeros((12, 2), int), jnp.array(rewards), jnp.array(flags), frames)
    replay = ring.store(ring.empty(), steps)
    batch = Sequences(gamma, span, decay, greedy=True).read(ring, replay, jnp.arange(24), 0)
    numbers = np.asarray(batch.next_stack[:, 0, 0])
    ahead = values.ravel()[numbers]
    surplus = traced_surplus(batch.reward, batch.discount, ahead, batch.trace)

    def naive(time, env, left):
        if flags[time, env] & TERMINAL:
            return rewards[time, env]
        following = values[time, env]
        if left and not flags[time + 1, env] & (FIRST | EXPLORED):
            following += decay * (naive(time + 1, env, left - 1) - following)
        return rewards[time, env] + gamma * following

    expected = [naive(*divmod(n, 2), span - 1 - row % span) for row, n in enumerate(numbers)]
    close(batch.reward + batch.discount * ahead + surplus, expected, atol=1e-5)
    assert batch.present.all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "more"),
    [
        (spaces.Box(-1, 1, (3,)), {"head": "quantile", "prioritized": True}),
        (spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(9)), {"head": "categorical"}),
        (spaces.Box(0, 3, (5, 5), int), {"head": "implicit", "frame_stack": 2, "noisy": True}),
    ],
)
def test_it_recalls_a_cue_and_so_does_its_export(space, more, tmp_path):
    env = Later(space, masked=True)
    agent = train(lambda: Later(space, masked=True), steps=6000, **SMALL | more).last
    assert dqnx.evaluate(agent, env, episodes=20).mean == 1

    session = onnxruntime.InferenceSession(dqnx.export(agent, tmp_path / "agent.onnx"))
    player, state, seen = agent.start(), np.zeros((1, 2 + 16), np.float32), []
    for view in (1, 2, 2, 3):
        seen = [*(seen or [env.views[view]] * agent.settings.frame_stack), env.views[view]][1:]
        stacked = jax.tree.map(lambda *x: np.stack(x)[None] if x[1:] else np.array(x), *seen)
        inputs = stacked if isinstance(stacked, dict) else {"observation": stacked}
        inputs |= {"state": state, "mask": np.ones((1, 2), bool)}
        q, action, state = session.run(["q_values", "action", "next_state"], inputs)
        assert action[0] == player.act(env.views[view], mask=[1, 1])
        close(q[0], player.q_values, atol=1e-4)


@pytest.mark.slow
def test_a_time_limit_is_no_ending_and_act_names_start():
    agent = train(probes.Constant, steps=8000, **SMALL).last
    player = agent.start()
    player.act([0])
    # An ending would make it 4.1. It is not quite 10, since no step begins at the state after the
    # limit, which a memory can tell from the others.
    assert 7 < player.q_values.max() < 12
    with pytest.raises(dqnx.InputError, match=r"agent\.start\(\)"):
        agent.act([0])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", JaxLater])
def test_resume_is_exact_in_mid_episode(env, tmp_path):
    run = assert_resumes_exactly(env, tmp_path, 1000, steps=5000, log_every=1004, **SMALL)
    if env is JaxLater:
        assert dqnx.evaluate(run.last, env, episodes=20).mean == 1


@pytest.mark.slow
def test_workers_and_pictures_change_nothing():
    def env():
        return Later(spaces.Box(0, 255, (32, 32, 3), np.uint8))

    one, other = (train(env, steps=640, workers=n, **SMALL).last for n in (0, 2))
    assert same_weights(one, other)


@pytest.mark.slow
def test_a_learner_remembers_across_a_save(tmp_path):
    env, settings = Later(), {k: v for k, v in SMALL.items() if k != "num_envs"}
    learners = [dqnx.Learner(env.observation_space, env.action_space, **settings)]
    observation, _ = env.reset(seed=0)
    for step in range(5000):
        if step == 4802:
            learners[0].save(tmp_path)
            learners.append(dqnx.Learner.load(tmp_path))
        (action,) = {learner.act(observation) for learner in learners}
        following, reward, ended, _, _ = env.step(action)
        for learner in learners:
            learner.observe(observation, action, reward, following, ended)
        observation = env.reset()[0] if ended else following
    assert same_weights(learners[0].agent, learners[1].agent)
    assert dqnx.evaluate(learners[1].agent, env, episodes=20).mean == 1
