"""Tasks that need memory, hindsight or novelty. The peers' virtualenv imports this too."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


def pole_without_velocities():
    env = gym.make("CartPole-v1", disable_env_checker=True)
    return gym.wrappers.TransformObservation(env, lambda seen: seen[::2], Box(-5, 5, (2,)))


def popgym(name):
    from popgym import envs

    return getattr(envs, name)()


class LongCue(gym.Env):
    """A cue, `delay` steps of noise, and then 1 for naming the cue, or -1."""

    observation_space, action_space = Box(-1, 1, (3,)), Discrete(2)

    def __init__(self, delay=100):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        self.noise = self.np_random.uniform(-1, 1, self.delay + 3)
        return np.float32([2 * self.cue - 1, 0, 0]), {}

    def step(self, action):
        self.t += 1
        seen = np.float32([0, self.noise[self.t], self.t == self.delay + 1])
        if self.t <= self.delay + 1:
            return seen, 0.0, False, False, {}
        right = action == self.cue
        return seen, 2.0 * right - 1, True, False, {"is_success": right}


def small_view_memory():
    from minigrid.wrappers import ImgObsWrapper

    return Success(ImgObsWrapper(gym.make("MiniGrid-MemoryS7-v0", agent_view_size=3)))


class Success(gym.Wrapper):
    def step(self, action):
        seen, reward, terminated, truncated, _ = self.env.step(action)
        return seen, reward, terminated, truncated, {"is_success": reward > 0}


class BitFlipping(gym.Env):
    """Andrychowicz et al. 2017: flip one bit a step, until all match a random goal."""

    def __init__(self, bits=15):
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict(dict.fromkeys(keys, MultiBinary(bits)))
        self.action_space = Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps_left = self.action_space.n
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.steps_left), dtype=np.int8)
        return self.seen(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps_left -= 1
        solved = self.bits.tobytes() == self.goal.tobytes()
        return self.seen(), solved - 1.0, solved, not self.steps_left, {"is_success": solved}

    def seen(self):
        bits = self.bits.copy()
        return {"observation": bits, "achieved_goal": bits, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


class DeepSea(gym.Env):
    """By the rules of bsuite's (Osband et al. 2020): going right at each of `size` steps pays 1,
    each step right costs a little, and which action is right differs from cell to cell."""

    action_space = Discrete(2)

    def __init__(self, size=30, mapping_seed=42):
        self.size, self.observation_space = size, Box(0, 1, (size, size))
        self.right = np.random.default_rng(mapping_seed).integers(2, size=(size, size))

    def reset(self, *, seed=None, options=None):
        self.row = self.column = 0
        return self.seen(), {}

    def step(self, action):
        right = bool(action == self.right[self.row, self.column])
        reward = right * ((self.column == self.size - 1) - 0.01 / self.size)
        self.row, self.column = self.row + 1, max(self.column + (1 if right else -1), 0)
        return self.seen(), reward, self.row == self.size, False, {}

    def seen(self):
        cells = np.zeros((self.size + 1, self.size + 1), np.float32)
        cells[self.row, self.column] = 1
        return cells[:-1, :-1]
