"""What a network says about states that it never trained on."""

import numpy as np

from dqnx.envs.corridor import LEFT, RIGHT, Corridor
from dqnx.lessons import common
from dqnx.lessons.common import GAMMA, OVER_SEEDS, SEEDS, q_table, textbook
from dqnx.lessons.reference import exact_q
from dqnx.lessons.result import Result, Spread, Table
from dqnx.reports.curves import new_plot

LENGTH, HELD_OUT, ROUNDS = 10, [2, 7], 60
TRAINED = [state for state in range(LENGTH - 1) if state not in HELD_OUT]


def fit(env: Corridor, exact: np.ndarray, seed: int) -> np.ndarray:
    """The labels are the exact values, so that an error at a held-out state cannot spread."""
    learner = textbook(env, seed)
    for state in TRAINED * ROUNDS:
        for action in (LEFT, RIGHT):
            seen = env.observation(state)
            learner.observe(seen, action, exact[state, action], seen, True)
    return q_table(learner, env)[:-1, RIGHT]


def run() -> Result:
    exact = exact_q(Corridor(LENGTH), GAMMA)
    fitted = {
        name: np.array([fit(Corridor(LENGTH, scalar), exact, seed) for seed in SEEDS])
        for name, scalar in (("one-hot", False), ("one number", True))
    }
    errors = {
        name: [np.abs(q - exact[:-1, RIGHT])[:, states].mean(1) for states in (TRAINED, HELD_OUT)]
        for name, q in fitted.items()
    }
    figure, axes = new_plot(2)
    for ax, (name, q) in zip(axes, fitted.items(), strict=True):
        ax.plot(q.T, color="C0", alpha=0.35)
        ax.plot(exact[:-1, RIGHT], "k.", label="exact")
        ax.plot(HELD_OUT, exact[HELD_OUT, RIGHT], "o", color="C1", label="held out")
        ax.set(title=f"Q(right) from {name} input, each seed", xlabel="state")
        ax.legend(frameon=False)
    one_hot, number = errors.values()
    return Result(
        {
            "errors": Table(
                f"Mean error in Q(right), fitted to Q* without states {HELD_OUT}: {OVER_SEEDS}",
                ("input", "trained states", "held-out states"),
                [(name, *map(Spread.of, pair)) for name, pair in errors.items()],
            )
        },
        [
            f"On held-out states, the one-hot error is {common.compared(one_hot[1], number[1])} "
            "the one-number error. A one-hot input does not say which states are neighbours.",
            f"On trained states, it is {common.compared(one_hot[0], number[0])} that error.",
        ],
        figure,
    )
