"""The textbook run, with the state as the one number state/length."""

import numpy as np

from dqnx.envs.corridor import RIGHT, Corridor
from dqnx.lessons import common
from dqnx.lessons.common import GAMMA, OVER_SEEDS, SEEDS
from dqnx.lessons.reference import exact_q
from dqnx.lessons.result import Result, Spread, Table
from dqnx.reports.curves import new_plot


def run() -> Result:
    envs = {"one-hot": Corridor(), "one number": Corridor(scalar=True)}
    exact = exact_q(Corridor(), GAMMA)
    curves = {name: common.learning_curves(env) for name, env in envs.items()}
    errors = {name: common.right_errors(q, exact) for name, q in curves.items()}
    optimal = {
        name: int((q[:, -1, :-1].argmax(-1) == RIGHT).all(-1).sum()) for name, q in curves.items()
    }
    rows = [
        (
            name,
            common.textbook(env, 0).agent.parameters,
            Spread.of(errors[name][:, -1]),
            optimal[name],
        )
        for name, env in envs.items()
    ]
    figure, (left, right) = new_plot(2)
    common.draw_errors(left, errors, "Learning")
    inputs = np.arange(4) / 5
    right.plot(inputs, curves["one number"][:, -1, :-1, RIGHT].T, color="C1", alpha=0.4)
    right.plot(inputs, exact[:-1, RIGHT], "k.")
    right.set(title="Final Q(right), each seed; dots: exact", xlabel="state / length")
    one_hot, number = (curve[:, -1] for curve in errors.values())
    header = ("input", "parameters", "final error in Q(right)", "seeds that always go right")
    return Result(
        {"inputs": Table(f"The textbook run: {OVER_SEEDS}", header, rows)},
        [
            f"With one number, the final error is {common.compared(number, one_hot)} with one-hot.",
            f"The greedy policy is optimal in {optimal['one number']} of {len(SEEDS)} seeds, "
            f"against {optimal['one-hot']} with one-hot. It needs only the order of the values.",
        ],
        figure,
    )
