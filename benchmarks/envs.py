"""CartPole, changed for measuring."""

import os
import time

import gymnasium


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
