"""CartPole that keeps a core busy for 5 ms a step."""

import time

import gymnasium


class Slow(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        until = time.thread_time() + 0.005
        while time.thread_time() < until:
            pass
        return self.env.step(action)
