"""Training without the frozen copy."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces

from dqnx.envs.corridor import Corridor
from dqnx.lessons import common
from dqnx.lessons.common import GAMMA, OVER_SEEDS, SEEDS, textbook
from dqnx.lessons.result import Result, Spread, Table
from dqnx.reports.curves import new_plot

# Two states that look alike: raising Q(near) raises Q(far), which is its own target, by more.
NEAR, FAR, FAR_EVERY, STEPS, EVERY = [1.0], [4.0], 20, 1000, 10
TRAP = SimpleNamespace(observation_space=spaces.Box(0, 4, (1,)), action_space=spaces.Discrete(1))
DIVERGED = 1000.0
SWING = 1.0  # a rise in the error that counts as an oscillation


def trap_errors(seed: int, target_update_interval: int) -> list[float]:
    """Logged steps: near leads to far for nothing; far, logged rarely, ends with reward 1."""
    learner = textbook(TRAP, seed, net_arch=[], target_update_interval=target_update_interval)
    errors = [DIVERGED] * (STEPS // EVERY)
    for step in range(STEPS):
        rare = step % FAR_EVERY == 0
        learner.observe(FAR if rare else NEAR, 0, float(rare), FAR, rare)
        if step % EVERY == EVERY - 1:
            error = np.abs(learner.agent.q_values([NEAR, FAR])[:, 0] - [GAMMA, 1]).max()
            if error >= DIVERGED:
                break
            errors[step // EVERY] = error
    return errors


def first(happens: np.ndarray, unit: str) -> Any:
    """When it first happened, over the seeds in which it did."""
    when = (happens.argmax(1)[happens.any(1)] + 1) * EVERY
    return f"{len(when)} seeds, from {unit} {Spread.of(when)}" if len(when) else "never"


def run() -> Result:
    env = Corridor()
    corridor = {
        "frozen target": common.error_curves(env),
        "no target": common.error_curves(env, target_update_interval=0),
    }
    trap = {
        name: np.array([trap_errors(seed, interval) for seed in SEEDS])
        for name, interval in (("frozen target", 200), ("no target", 0))
    }

    def table(title: str, curves: dict[str, np.ndarray], unit: str) -> Table:
        rows = [
            (
                name,
                Spread.of(errors[:, -1]),
                common.converged(errors[:, -1]),
                first(errors > np.minimum.accumulate(errors, 1) + SWING, unit),
                first(errors >= DIVERGED, unit),
            )
            for name, errors in curves.items()
        ]
        header = (
            "",
            "final error",
            "converged",
            f"swings back by {SWING:g}",
            f"passes {DIVERGED:g}",
        )
        return Table(f"{title}: {OVER_SEEDS}", header, rows)

    def verdict(curves: dict[str, np.ndarray]) -> str:
        frozen, moving = (errors[:, -1] for errors in curves.values())
        lost = (frozen < common.CONVERGED).sum() - (moving < common.CONVERGED).sum()
        harm = (
            "does no harm" if lost <= 0 else "decides the outcome" if lost > 5 else "does some harm"
        )
        return (
            f"dropping the target network {harm}: {common.converged(moving)} seeds converge "
            f"without it, and {common.converged(frozen)} with it."
        )

    figure, (left, right) = new_plot(2)
    common.draw_errors(left, corridor, "The corridor")
    common.draw_seeds(
        right, trap, STEPS, title="Two states that look alike", xlabel="step", yscale="log"
    )
    return Result(
        {
            "corridor": table("The corridor", corridor, "episode"),
            "trap": table("A linear Q on inputs 1 and 4, mostly replaying 1 → 4", trap, "step"),
        },
        [
            f"On the corridor, {verdict(corridor)}",
            f"Where an update raises its own target by more than its prediction, {verdict(trap)}",
        ],
        figure,
    )
