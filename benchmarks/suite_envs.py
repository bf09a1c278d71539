"""Three kinds of task that people bring: inventory, a table of indicators, and a board game."""

import collections

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class Inventory(gym.Env):
    """Fifty days of ordering up to 4 of each product, with Poisson demand. A unit costs 1, sells
    for 3, and costs 0.3 a night on a shelf of 12. With three products the optimum is 491."""

    def __init__(self, products=3):
        self.rates = np.linspace(1, 3, products)
        self.observation_space = Box(0, 12, (products,))
        self.action_space = MultiDiscrete(np.full(products, 5))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.days_left, self.shelves = 50, self.np_random.integers(6, size=self.rates.shape)
        return self.shelves.astype(np.float32), {}

    def step(self, orders):
        filled = np.minimum(self.shelves + orders, 12)
        self.shelves = np.maximum(filled - self.np_random.poisson(self.rates), 0)
        self.days_left -= 1
        profit = (3 * (filled - self.shelves) - orders - 0.3 * self.shelves).sum()
        return self.shelves.astype(np.float32), profit, False, not self.days_left, {}


class Indicators(gym.Env):
    """A window of raw indicators, of which one entry tells the next move. The best return is 50."""

    action_space = Discrete(2)

    def __init__(self, rows=30, columns=16):
        self.observation_space = Box(-1e10, 1e10, (rows, columns))
        self.spread = np.linspace(0.9, 1.1, columns)[2:]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rows, draws = self.observation_space.shape[0] + 50, self.np_random
        prices = np.tile(draws.uniform(90, 110) * self.spread, (rows, 1))
        volumes, momenta = draws.uniform(1e6, 5e6, rows), draws.choice([-1, 1], rows)
        self.history, self.day = np.column_stack([volumes, momenta, prices]).astype(np.float32), 0
        return self._window(), {}

    def step(self, action):
        profit = self._window()[-1, 1] * (1 if action else -1)
        self.day += 1
        return self._window(), profit, self.day == 50, False, {}

    def _window(self):
        return self.history[self.day : self.day + self.observation_space.shape[0]]


class Snake(gym.Env):
    """Codes on a board: 1 is the body, 2 the head, 3 the food. It has no time limit."""

    action_space = Discrete(4)
    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def __init__(self, side=8):
        self.side, self.observation_space = side, Box(0, 3, (side, side), np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        middle = self.side // 2
        self.cells = collections.deque([(middle, middle - 1), (middle, middle)])
        self.board = np.zeros((self.side, self.side), np.int64)
        self.board[middle, middle - 1 : middle + 1] = 1, 2
        self._place_food()
        return self.board.copy(), {}

    def step(self, action):
        (row, column), (down, right) = self.cells[-1], self.MOVES[action]
        head = row + down, column + right
        if not all(0 <= place < self.side for place in head) or self.board[head] == 1:
            return self.board.copy(), -1.0, True, False, {"score": len(self.cells) - 2}
        eats = self.board[head] == 3
        self.board[row, column], self.board[head] = 1, 2
        self.cells.append(head)
        if eats:
            self._place_food()
        else:
            self.board[self.cells.popleft()] = 0
        return self.board.copy(), float(eats), False, False, {}

    def _place_food(self):
        self.board.flat[self.np_random.choice(np.flatnonzero(self.board == 0))] = 3


def best_inventory_return(products):
    """The exact optimum of `Inventory`, by dynamic programming on each product."""
    shelves, total = np.arange(13), 0.0
    for rate in np.linspace(1, 3, products):
        demands = np.arange(40)
        chances = np.exp(-rate) * np.cumprod(np.r_[1, rate / demands[1:]])
        left, value = np.maximum(shelves[:, None] - demands, 0), np.zeros(13)
        for _ in range(50):
            filled = (3 * (shelves[:, None] - left) - 0.3 * left + value[left]) @ chances
            value = (filled[np.minimum(shelves[:, None] + np.arange(5), 12)] - np.arange(5)).max(1)
        total += value[:6].mean()
    return total
