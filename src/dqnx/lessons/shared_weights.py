"""A network's states share their weights; a table's do not."""

from typing import Any

import numpy as np

from dqnx.envs.corridor import RIGHT, Corridor
from dqnx.lessons import common
from dqnx.lessons.common import GAMMA, NO_REPLAY, OVER_SEEDS, SEEDS, q_table, textbook
from dqnx.lessons.reference import TabularQ, exact_q
from dqnx.lessons.result import Result, Spread, Table
from dqnx.reports.curves import new_plot

EARLY, LATE, STEPS, EVERY = [0, 1], [2, 3], 100, 5


def run() -> Result:
    env = Corridor()
    exact = exact_q(env, GAMMA)[:, RIGHT]
    network, table = textbook(env, 0, **NO_REPLAY, gradient_steps=1), TabularQ(env.length, 2)
    before = q_table(network, env)
    for learner in network, table:
        learner.observe(3, RIGHT, 10, 4, True)
    moved = (q_table(network, env) - before)[:, RIGHT].astype(float)

    def forgetting(learner: Any) -> list[float]:
        """Teaches the exact values of the early states, then only those of the late ones."""
        errors = []
        for step, state in enumerate(EARLY * (STEPS // 2) + LATE * (STEPS // 2)):
            learner.observe(state, RIGHT, exact[state], state, True)
            if step % EVERY == EVERY - 1:
                q = learner.q if isinstance(learner, TabularQ) else q_table(learner, env)
                errors.append(np.abs(q[:, RIGHT] - exact)[EARLY].max())
        return errors

    curves = {
        "table": np.array([forgetting(TabularQ(env.length, 2, learning_rate=0.5))]),
        "network": np.array([forgetting(textbook(env, seed, **NO_REPLAY)) for seed in SEEDS]),
        "network with replay": np.array([forgetting(textbook(env, seed)) for seed in SEEDS]),
    }
    ends = {name: errors[:, [STEPS // EVERY - 1, -1]].T for name, errors in curves.items()}
    figure, (update, errors) = new_plot(2)
    for offset, name, change in (-0.2, "table", table.q[:, RIGHT]), (0.2, "network", moved):
        update.bar(np.arange(env.length) + offset, change / change[3], 0.4, label=name)
    update.set(title="One update at state 3", xlabel="state", ylabel="change, relative to state 3")
    update.legend(frameon=False)
    common.draw_seeds(errors, curves, 2 * STEPS, title="Error on states 0 and 1", xlabel="step")
    return Result(
        {
            "one_update": Table(
                "Change in Q(right) after one update on the step from state 3 to the goal",
                ("state", "table", "network"),
                [(state, table.q[state, RIGHT], moved[state]) for state in range(env.length)],
            ),
            "forgetting": Table(
                f"Error on states 0 and 1: {OVER_SEEDS}",
                ("learner", "after training on them", "after then training on 2 and 3"),
                [(name, *map(Spread.of, pair)) for name, pair in ends.items()],
            ),
        },
        [
            f"One update moved Q(right) in {np.count_nonzero(table.q)} state of the table, and in "
            f"{np.count_nonzero(moved)} of the network.",
            f"After training elsewhere, the network's error on the first states is "
            f"{common.compared(*ends['network'][::-1])} it was. With replay, that error is "
            f"{common.compared(ends['network with replay'][1], ends['network'][1])} without.",
        ],
        figure,
    )
