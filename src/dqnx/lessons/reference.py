"""Two things to check a DQN against: tabular Q-learning, and the exact Q*."""

from typing import Any

import numpy as np

from dqnx.errors import InputError
from dqnx.learning.bellman import td_target
from dqnx.model.backup import td_error

MAX_SWEEPS = 100_000


class TabularQ:
    """Q-learning (Watkins 1989), with the same `act` and `observe` as `Learner`."""

    def __init__(
        self,
        states: int,
        actions: int,
        *,
        gamma: float = 0.9,
        learning_rate: float = 0.1,
        epsilon: float = 0.3,
        seed: int = 0,
    ):
        self.q = np.zeros((states, actions))
        self.gamma, self.learning_rate, self.epsilon = gamma, learning_rate, epsilon
        self._random = np.random.default_rng(seed)

    def act(self, state: int) -> int:
        row = self.q[state]
        candidates = (row == row.max()) | (self._random.random() < self.epsilon)
        return int(self._random.choice(np.flatnonzero(candidates)))

    def observe(
        self,
        state: int,
        action: int,
        reward: float,
        next_state: int,
        terminated: bool,
        truncated: bool = False,
    ) -> None:
        target = td_target(reward, self.gamma, self.q[next_state], terminated)
        self.q[state, action] += self.learning_rate * float(td_error(target, self.q[state, action]))


def exact_q(env: Any, gamma: float, tolerance: float = 1e-10) -> np.ndarray:
    """Q* [states, actions] by value iteration, for an env with a toy-text table `P`."""
    table = getattr(env.unwrapped, "P", None)
    if table is None:
        raise InputError("exact_q needs an env whose P[state][action] lists its transitions.")
    rows = [(s, a, *step) for s in table for a in table[s] for step in table[s][a]]
    state, action, chance, following, reward, ended = map(np.array, zip(*rows, strict=True))
    q = np.zeros((state.max() + 1, action.max() + 1))
    for _ in range(MAX_SWEEPS):
        old, q = q, np.zeros_like(q)
        ahead = np.where(ended, 0, old.max(1)[following])
        np.add.at(q, (state, action), chance * (reward + gamma * ahead))
        if np.abs(q - old).max() < tolerance:
            return q
    raise InputError(f"Value iteration does not settle with gamma {gamma}. Lower it.")
