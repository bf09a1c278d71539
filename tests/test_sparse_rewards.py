"""Hindsight and novelty."""

import dataclasses

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import assert_resumes_exactly, close, train

import dqnx
from dqnx.envs.goals import python_goals
from dqnx.envs.sources import open_source
from dqnx.replay.flags import ENDED, FIRST, TERMINAL
from dqnx.replay.hindsight import Hindsight
from dqnx.replay.readers import NStep, Sequences
from dqnx.replay.ring import Ring
from dqnx.replay.steps import Steps
from dqnx.settings.schedule import Ramp


def goal_space(goal):
    return spaces.Dict(observation=spaces.Discrete(2), achieved_goal=goal, desired_goal=goal)


class Line(gym.Env):
    """Its methods take one pair of goals, and would give one answer for a whole batch."""

    observation_space = goal_space(spaces.Box(-np.inf, np.inf, (1,), np.float64))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.seen(0), {}

    def step(self, action):
        return self.seen(1), -1.0, False, False, {"fee": 0.5}

    def seen(self, x):
        return {"observation": 0, "achieved_goal": [1e9 + x], "desired_goal": [1e9 + 50]}

    def compute_reward(self, achieved, desired, info):
        return (9.0 if np.linalg.norm(achieved - desired) < 0.5 else 0.0) - info["fee"]

    def compute_terminated(self, achieved, desired, info):
        return np.linalg.norm(achieved - desired) < 0.5


class Bits(gym.Env):
    """Flip bits until they match the goal. Chance alone hardly ever gets there."""

    observation_space, action_space = goal_space(spaces.MultiBinary(12)), spaces.Discrete(12)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.t = self.np_random.integers(2, size=(2, 12)), 0
        return self.seen(), {}

    def seen(self):
        return {"observation": 0, "achieved_goal": self.bits, "desired_goal": self.goal}

    def step(self, action):
        self.bits[action] ^= 1
        self.t += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.seen(), reward, reward == 0, self.t == 12, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(-1)


class JaxBits(dqnx.CompiledEnv):
    observation_space, action_space = Bits.observation_space, Bits.action_space

    def reset(self, key):
        bits, goal = jax.random.randint(key, (2, 12), 0, 2)
        return (bits, goal, 0), {"observation": 0, "achieved_goal": bits, "desired_goal": goal}

    def step(self, state, action, key):
        bits, goal, t = state[0] ^ (jnp.arange(12) == action), state[1], state[2] + 1
        seen = {"observation": 0, "achieved_goal": bits, "desired_goal": goal}
        solved = (bits == goal).all()
        return (bits, goal, t), seen, 1.0 * solved, solved, t == 12

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all()

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (achieved == desired).all()


class Lock(probes.Probe):
    """Pays 1 for fourteen right actions in a row."""

    observation_space, CODE = spaces.Discrete(15), np.random.default_rng(0).integers(2, size=14)

    def begin(self):
        return 0, {}

    def move(self, action):
        right = action == self.CODE[self.t - 1]
        return self.t, float(right and self.t == 14), not right or self.t == 14, False, {}


@pytest.mark.parametrize("inner", [NStep(0.5, Ramp(3, 3)), Sequences(0.5, 3, 0.9)])
def test_relabelled_steps_have_the_reward_and_the_ending_of_their_own_goal(inner):
    """Two episodes walk from 0 to 3 and from 10 to 13, where the second crashes."""
    env = Line()
    layout = open_source(env, {}).layout(dqnx.Settings())
    places = np.array([0, 1, 2, 10, 11, 12])

    def frames(places):
        return jnp.array([[layout.rows(env.seen(x), None, ())] for x in places])

    flags = jnp.array([FIRST, 0, ENDED, FIRST, 0, ENDED | TERMINAL])[:, None]
    steps = Steps(frames(places), 0 * flags, jnp.full((6, 1), -1.0), flags, frames(places + 1))
    ring = Ring(6, 1, 6, 1, layout.words, layout.word)
    reader = Hindsight(inner, python_goals(env, layout), share=1.0)
    read = ring, ring.store(ring.empty(), steps), jnp.arange(60) % 6, 0, jax.random.key(0)
    batch = reader.read(*read)

    def places_in(stack):
        return layout.decode(np.asarray(stack[:, 0]))["numbers"].sum(-1, np.float64).T - 1e9

    (_, goal), (reached, same_goal) = places_in(batch.stack), places_in(batch.next_stack)
    assert (goal == same_goal).all()
    assert set(goal - reached) == {0, 1, 2}
    assert ((goal > 5) == (reached > 5)).all()
    close(batch.reward, np.where(goal == reached, 8, -1))
    close(batch.discount, np.where((goal == reached) | (reached == 13), 0, 0.5))
    assert batch.trace is None or not batch.trace.any()
    kept = dataclasses.replace(reader, share=0.0).read(*read)
    jax.tree.map(close, kept, inner.read(*read))


@pytest.mark.slow
def test_a_goal_env_gets_hindsight_by_itself_and_resumes(tmp_path):
    assert_resumes_exactly(Bits, tmp_path, 1000, steps=2000, eval_every=0)
    run = dqnx.resume(tmp_path, env=Bits, steps=30_000, progress=False)
    assert dqnx.evaluate(run.last, Bits).info["is_success"] > 0.8
    plain = train(Bits, steps=10_000, eval_every=0, hindsight=False)
    assert dqnx.evaluate(plain.last, Bits).info["is_success"] < 0.2


@pytest.mark.slow
def test_so_does_one_in_jax():
    assert dqnx.evaluate(train(JaxBits, steps=30_000, eval_every=0).last, JaxBits).mean > 0.8


def test_hindsight_without_goals_is_refused():
    with pytest.raises(dqnx.InputError, match="compute_reward"):
        train("CartPole-v1", hindsight=True)


@pytest.mark.slow
def test_novelty_opens_a_lock_and_leaves_no_bonus_in_q(tmp_path):
    settings = {"steps": 16_000, "eval_every": 0, "gamma": 0.9}
    agent = assert_resumes_exactly(Lock, tmp_path, 4000, novelty=True, **settings).last
    assert dqnx.evaluate(agent, Lock, episodes=2).mean == 1
    right = 0.9 ** np.arange(13, -1, -1)[:, None] * np.eye(2)[Lock.CODE]
    close(agent.q_values(np.arange(14)), right, atol=0.1)


@pytest.mark.slow
def test_they_combine_with_each_other_with_memory_and_with_rows():
    class Knobs(Bits):
        action_space = spaces.MultiDiscrete([12, 3])

        def step(self, action):
            return super().step(action[0])

    run = train(Knobs, steps=1024, eval_every=1024, memory=True, novelty=True)
    assert run.settings.hindsight
    assert run.agent.start().act(Knobs().reset(seed=0)[0]) in Knobs.action_space
