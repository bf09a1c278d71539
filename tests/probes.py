"""Small envs whose right answers are known."""

import os
import sys
import time

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import dqnx

ZERO = np.zeros(1, np.float32)


class Probe(gym.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.begin()

    def step(self, action):
        self.t += 1
        return self.move(action)

    def begin(self):
        return ZERO, {}


class Constant(Probe):
    """Reward 1 for ever, cut after five steps: Q = 1 / (1 − γ)."""

    def __init__(self, reward=1, terminates=False):
        self.reward, self.terminates = reward, terminates

    def move(self, action):
        return ZERO, self.reward, self.terminates, self.t == 5, {}


class Counter(Probe):
    """Sees its step count in an array that it reuses, and ends at 3."""

    def __init__(self, terminates=True):
        self.x, self.terminates = np.zeros(1, np.float32), terminates

    def begin(self):
        self.x[:] = 0
        return self.x, {}

    def move(self, action):
        self.x += 1
        return self.x, 1.0, self.terminates and self.t == 3, self.t == 3, {}


class Coin(Probe):
    """One step. Action 0 pays 0 or 10 at even odds; action 1 pays 2."""

    def move(self, action):
        return ZERO, 2 if action else 10 * self.np_random.integers(2), True, False, {}


class Masked(Probe):
    """State 0 leads to state 1, whose actions pay 100 (masked), 1 and 2."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(3)

    def begin(self):
        # Some episodes allow everything in state 1, so that the 100 is learned.
        self.free = self.np_random.random() < 0.3
        self.t = int(self.free)
        return self.t, {"action_mask": np.ones(3, np.int8)}

    def move(self, action):
        if self.t == 1:
            return 1, 0, False, False, {"action_mask": np.array([0, 1, 1], np.int8)}
        assert action or self.free, "a masked action was played"
        return 1, [100, 1, 2][action], True, False, {"action_mask": np.zeros(3, np.int8)}


class MaskMethod(Probe):
    action_space = spaces.MultiDiscrete([2, 3])

    def action_masks(self):
        return [True, False, False, True, True]

    def move(self, action):
        assert action[0] == 0 and action[1] > 0, "a masked action was played"
        return ZERO, action[1], True, False, {}


class Cue(Probe):
    """One step: shows one of two fixed observations, and pays for the action that goes with it."""

    def __init__(self, observation_space, action_space=Probe.action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.cues, self.answers = _two_samples(observation_space), _two_samples(action_space)

    def begin(self):
        self.cue = self.np_random.integers(2)
        return self.cues[self.cue], {}

    def move(self, action):
        assert self.action_space.contains(action)
        return self.cues[0], np.array_equal(action, self.answers[self.cue]), True, False, {}


def _two_samples(space):
    space.seed(0)
    first = space.sample()
    for _ in range(100):
        second = space.sample()
        if not np.array_equal(spaces.flatten(space, first), spaces.flatten(space, second)):
            break
    return first, second


class Recall(Probe):
    """Shows a cue, hides it, then pays for naming it."""

    def begin(self):
        self.cue = self.np_random.integers(2)
        return ZERO + 1 + self.cue, {}

    def move(self, action):
        return ZERO, float(self.t == 2 and action == self.cue), self.t == 2, False, {}


class Spot(Probe):
    """One step: is the bright spot in the left or the right half of the picture?"""

    def __init__(self, shape=(40, 40, 3), dtype=np.uint8, first=False):
        self.bright, self.first = 255 if dtype == np.uint8 else 1, first
        self.observation_space = spaces.Box(0, self.bright, shape, dtype)

    def begin(self):
        image = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        view = np.moveaxis(image, 0, -1) if self.first else image
        self.side, (high, wide) = self.np_random.integers(2), view.shape[:2]
        row = self.np_random.integers(4) * high // 4
        column = (2 * self.side + self.np_random.integers(2)) * wide // 4
        view[row : row + high // 4, column : column + wide // 4] = self.bright
        self.image = image
        return image, {}

    def move(self, action):
        return self.image, float(action == self.side), True, False, {}


class Faulty(Probe):
    """Goes wrong in the given way at its own step `at`."""

    def __init__(self, fault, at=37):
        self.fault, self.at, self.total = fault, at, 0

    def move(self, action):
        self.total += 1
        fault = self.fault if self.total == self.at else None
        if fault == "raise":
            raise RuntimeError("the simulator broke")
        if fault == "sys.exit":
            sys.exit()
        if fault == "file":
            raise FileNotFoundError("the simulator's map is missing")
        if fault == "hang":
            print("hung", flush=True)
            time.sleep(600)
        if fault == "exit":
            os._exit(3)
        seen = ZERO + {"observation": np.nan, "infinity": np.inf}.get(fault, self.t)
        return seen, np.nan if fault == "reward" else float(action), self.t == 9, False, {}


class Guess(Probe):
    """One step: name the bit that `show(bit, draws)` hides in the observation."""

    def __init__(self, space, show):
        self.observation_space, self.show = space, show

    def begin(self):
        self.bit = int(self.np_random.integers(2))
        self.seen = self.show(self.bit, self.np_random)
        return self.seen, {}

    def move(self, action):
        return self.seen, float(action == self.bit), True, False, {}


class Bet(Probe):
    """One step. Action 0 pays 0. Action 1 pays 1, or `loss` once in a hundred times."""

    def __init__(self, loss, space=Probe.observation_space):
        self.loss, self.observation_space = loss, space
        self.view = np.zeros(space.shape, space.dtype)

    def begin(self):
        return self.view, {}

    def move(self, action):
        reward = self.loss if self.np_random.random() < 0.01 else 1.0
        return self.view, action * reward, True, False, {}


class Walk(dqnx.CompiledEnv):
    """A deterministic walk in JAX: +1 at position 4, cut after 12 steps."""

    observation_space = spaces.Box(-20, 20, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return jnp.zeros(2), jnp.zeros(2)

    def step(self, state, action, key):
        state = state + jnp.array([2.0 * action - 1, 1.0])
        return state, state, state[0] == 4, state[0] == 4, state[1] == 12


class PythonWalk(Probe):
    observation_space = Walk.observation_space

    def begin(self):
        self.x = 0
        return [0, 0], {}

    def move(self, action):
        self.x += 2 * action - 1
        return [self.x, self.t], self.x == 4, self.x == 4, self.t == 12, {}


class JaxCoin(dqnx.CompiledEnv):
    """Random observations, and a mask that forbids the action that would pay most."""

    observation_space = spaces.Dict({"noise": spaces.Box(0, 1, (2,)), "side": spaces.Discrete(2)})
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, poison=False):
        self.poison = poison

    def reset(self, key):
        side = jax.random.randint(key, (), 0, 2)
        return (side, key), {"noise": jax.random.uniform(key, (2,)), "side": side}

    def step(self, state, action, key):
        reward = jnp.where(action == -1, 100.0, action == state[0])
        return *self.reset(key), reward * (jnp.nan if self.poison else 1), True, False

    def action_mask(self, state):
        return jnp.array([False, True, True])


def torso(shape, key):
    import equinox as eqx

    return eqx.nn.MLP(shape[0], 16, 16, 1, final_activation=jax.nn.tanh, key=key)
