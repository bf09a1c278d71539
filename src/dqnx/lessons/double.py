"""The maximum of noisy estimates is too high."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dqnx.lessons import common
from dqnx.lessons.common import GAMMA, OVER_SEEDS, SEEDS, play, textbook
from dqnx.lessons.reference import exact_q
from dqnx.lessons.result import Result, Spread, Table
from dqnx.reports.curves import new_plot

ACTIONS, STAKE, EPISODES, EVERY = 8, 3.0, 800, 10
SETTINGS = {"epsilon_start": 1, "epsilon_end": 1, "buffer_size": 2000, "learning_rate": 0.02}


class Casino(gymnasium.Env):
    """A free step into a room where every action is a fair bet."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(ACTIONS)

    def __init__(self, seed: int = 0):
        self.np_random, self.state = np.random.default_rng(seed), 0
        enter, bet = [(1.0, 1, 0.0, False)], [(0.5, 1, STAKE, True), (0.5, 1, -STAKE, True)]
        self.P = {s: dict.fromkeys(range(ACTIONS), steps) for s, steps in enumerate([enter, bet])}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        self.state = 0
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        outcomes = self.P[self.state][action]
        _, self.state, reward, ended = outcomes[self.np_random.integers(len(outcomes))]
        return self.state, reward, ended, False, {}


def estimates(seed: int, double: bool) -> list[float]:
    env = Casino(seed)
    learner = textbook(env, seed, double=double, **SETTINGS)
    episodes = enumerate(play(learner, env, EPISODES), 1)
    return [learner.agent.q_values(0).mean() for episode, _ in episodes if episode % EVERY == 0]


def run() -> Result:
    exact = float(exact_q(Casino(), GAMMA)[0].mean())
    curves = {
        name: np.array([estimates(seed, name == "double") for seed in SEEDS])
        for name in ("plain", "double")
    }
    bias = {name: q[:, q.shape[1] // 2 :].mean(1) - exact for name, q in curves.items()}
    figure, (ax,) = new_plot(1)
    ax.axhline(exact, color="black", linestyle=":", label="exact")
    common.draw_seeds(ax, curves, EPISODES, title="Q at the door", xlabel="episode")
    return Result(
        {
            "bias": Table(
                f"Q − Q* at the door to {ACTIONS} fair bets of ±{STAKE:g}: {OVER_SEEDS}",
                ("target", "mean over the second half", "seeds above Q*"),
                [
                    (name, Spread.of(values), int((values > 0).sum()))
                    for name, values in bias.items()
                ],
            )
        },
        [
            f"Q* is {exact:g}. Plain DQN is off by {np.median(bias['plain']):+.2f}, and double DQN "
            f"by {np.median(bias['double']):+.2f}.",
            f"Double's bias is {common.compared(bias['double'], bias['plain'])} plain's. Its two "
            "networks learn from the same replay, so luck in the data itself misleads both.",
        ],
        figure,
    )
