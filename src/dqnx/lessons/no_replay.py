"""Training on each step once, as it happens."""

from typing import Any

import numpy as np

from dqnx.envs.corridor import LEFT, RIGHT, Corridor
from dqnx.lessons import common
from dqnx.lessons.common import GAMMA, NO_REPLAY, OVER_SEEDS, SEEDS, q_table, textbook
from dqnx.lessons.reference import exact_q
from dqnx.lessons.result import Result, Spread, Table
from dqnx.reports.curves import new_plot

REPLAY, CONTROL, ONCE = "replay, 16 updates a step", "no replay, 16 updates", "no replay, 1 update"
WAYS: dict[str, dict[str, Any]] = {
    REPLAY: {},
    CONTROL: NO_REPLAY,
    ONCE: NO_REPLAY | {"gradient_steps": 1},
}
WALKS, WALL_STEPS, EVERY = 3, 188, 10
RARE = {"target_update_interval": 10, "learning_rate": 0.02}


def early_success(seed: int, changes: dict[str, Any]) -> list[np.ndarray]:
    """Logged steps: a few walks to the goal, and after them only bumps into the wall."""
    env, errors = Corridor(), []
    learner, exact = textbook(env, seed, **RARE, **changes), exact_q(env, GAMMA)
    steps = [(state, RIGHT) for state in range(env.length - 1)] * WALKS + [(0, LEFT)] * WALL_STEPS
    for step, (state, action) in enumerate(steps, 1):
        _, following, reward, ended = env.P[state][action][0]
        learner.observe(state, action, reward, following, ended)
        if step % EVERY == 0:
            errors.append(common.right_errors(q_table(learner, env), exact))
    return errors


def run() -> Result:
    corridor = {name: common.error_curves(Corridor(), **changes) for name, changes in WAYS.items()}
    rare = {
        name: np.array([early_success(s, changes) for s in SEEDS]) for name, changes in WAYS.items()
    }

    def table(title: str, curves: dict[str, np.ndarray]) -> Table:
        rows = [
            (name, Spread.of(e[:, -1]), common.converged(e[:, -1])) for name, e in curves.items()
        ]
        return Table(f"{title}: {OVER_SEEDS}", ("", "final error in Q(right)", "converged"), rows)

    def verdict(curves: dict[str, np.ndarray]) -> str:
        replay, control, once = (curves[name][:, -1] for name in WAYS)
        return (
            f"{common.converged(replay)} seeds converge with replay and {common.converged(once)} "
            f"without. With as many updates but no replay, {common.converged(control)} do, and the "
            f"median error is {np.median(control):.2g} against replay's {np.median(replay):.2g}."
        )

    figure, (left, right) = new_plot(2)
    common.draw_errors(left, corridor, "The corridor")
    common.draw_seeds(
        right, rare, WALL_STEPS + 4 * WALKS, title="Early success, then the wall", xlabel="step"
    )
    return Result(
        {
            "corridor": table("The corridor", corridor),
            "early_success": table(
                f"{WALKS} walks to the goal, then {WALL_STEPS} steps at the wall", rare
            ),
        },
        [
            f"On the corridor, where the goal is reached again and again, {verdict(corridor)}",
            f"When the goal is seen only at the start, {verdict(rare)}",
        ],
        figure,
    )
