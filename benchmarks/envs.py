"""Envs that are made for measuring."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Slow(gymnasium.Wrapper):
    """Keeps a core busy for 5 ms a step."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        until = time.thread_time() + 0.005
        while time.thread_time() < until:
            pass
        return self.env.step(action)


class OneStep(Slow):
    """Ends the process at its first step."""

    def step(self, action):
        os._exit(0)


SPACES = {
    "box": lambda: spaces.Box(-1, 1, (12,)),
    "wide": lambda: spaces.Box(-1, 1, (1000,)),
    "discrete": lambda: spaces.Discrete(300),
    "multi": lambda: spaces.MultiDiscrete([7] * 9),
    "dict": lambda: spaces.Dict(
        place=spaces.Box(-1, 1, (5,)), speed=spaces.Box(-1, 1, (3,)), mode=spaces.Discrete(6)
    ),
    "grid": lambda: spaces.MultiBinary((13, 13, 5)),
    "image": lambda: spaces.Box(0, 255, (60, 80, 3), np.uint8),
    "photo": lambda: spaces.Box(0, 255, (240, 320, 3), np.uint8),
}


class Canned(gymnasium.Env):
    """Hands out stored observations, so that nearly all the time measured is dqnx's."""

    def __init__(self, space="box", actions=4, masks=False):
        self.observation_space, self.action_space = SPACES[space](), spaces.Discrete(actions)
        self.observations = [self.observation_space.sample() for _ in range(16)]
        self.info = {"action_mask": np.int8(np.arange(actions) > 0)} if masks else {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observations[0], self.info

    def step(self, action):
        self.time += 1
        reward = float(action == self.time % 2)
        return self.observations[self.time % 16], reward, self.time == 200, False, self.info


def minatar(game):
    """The original of pgx's game, with the same minimal set of actions."""
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)
