"""The textbook's corridor: walk right to the goal."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

LEFT, RIGHT = 0, 1
STEP_REWARD, GOAL_REWARD = -1.0, 10.0
_CELL = 48  # pixels


class Corridor(gymnasium.Env):
    """`length` states, seen as an index or, with `scalar`, as the one number state/length."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 2}  # type: ignore[misc]

    def __init__(self, length: int = 5, scalar: bool = False, render_mode: str | None = None):
        if not isinstance(length, int | np.integer) or length < 2:
            raise ValueError(f"length must be a whole number of at least 2, not {length!r}")
        self.length, self.scalar, self.render_mode = length, scalar, render_mode
        self.observation_space = spaces.Box(0, 1, (1,)) if scalar else spaces.Discrete(length)
        self.action_space = spaces.Discrete(2)
        # As in Gymnasium's toy-text envs: P[state][action] lists (chance, next, reward, ended).
        self.P = {s: {a: [self._outcome(s, a)] for a in (LEFT, RIGHT)} for s in range(length)}
        self.state = self.elapsed = 0

    def observation(self, state: int) -> Any:
        return np.array([state / self.length], np.float32) if self.scalar else state

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.state = self.elapsed = 0
        return self.observation(0), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        _, self.state, reward, ended = self.P[self.state][int(action)][0]
        self.elapsed += 1
        timed_out = not ended and self.elapsed >= 4 * self.length
        return self.observation(self.state), reward, ended, timed_out, {}

    def render(self) -> Any:
        cells = np.full((self.length, _CELL, _CELL, 3), 255, np.uint8)
        cells[:, 2:-2, 2:-2] = 225
        cells[-1, 2:-2, 2:-2] = (120, 200, 140)
        cells[self.state, 12:-12, 12:-12] = (40, 90, 180)
        return np.concatenate(cells, axis=1)

    def _outcome(self, state: int, action: int) -> tuple[float, int, float, bool]:
        goal = self.length - 1
        if state == goal:
            return 1.0, goal, 0.0, True
        reached = state + 1 if action == RIGHT else max(state - 1, 0)
        return 1.0, reached, GOAL_REWARD if reached == goal else STEP_REWARD, reached == goal
