"""One state, one action, reward 1: Q ← 1 + 0.9·Q."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dqnx.learning.bellman import td_target
from dqnx.lessons.common import GAMMA
from dqnx.lessons.result import Result, Table
from dqnx.model.backup import td_error
from dqnx.reports.curves import new_plot

EXACT = 1 / (1 - GAMMA)
RATES, PERIOD, STEPS, NEAR = (0.1, 0.5, 1.0), 10, 10_000, 0.1
# Each gives the target from Q and from its frozen copy.
TARGETS: dict[str, Callable[[Array, Array], Array]] = {
    "moving": lambda q, frozen: td_target(1.0, GAMMA, q[None]),
    f"frozen for {PERIOD}": lambda q, frozen: td_target(1.0, GAMMA, frozen[None]),
    "gradient through it": lambda q, frozen: 1 + GAMMA * q,
}


def descend(target: Callable[[Array, Array], Array], rate: float) -> np.ndarray:
    """Q after each gradient step on ½δ²."""

    def step(pair: tuple[Array, Array], count: Array) -> tuple[tuple[Array, Array], Array]:
        q, frozen = pair[0], jnp.where(count % PERIOD, pair[1], pair[0])
        q -= rate * jax.grad(lambda q: td_error(target(q, frozen), q) ** 2 / 2)(q)
        return (q, frozen), q

    return np.asarray(jax.lax.scan(step, (jnp.zeros(()),) * 2, jnp.arange(STEPS))[1], float)


def run() -> Result:
    paths = {
        (name, rate): descend(target, rate) for name, target in TARGETS.items() for rate in RATES
    }
    rounds = np.r_[0, paths["moving", 1.0]]
    gaps = EXACT - rounds
    iteration = [(n, rounds[n], gaps[n], gaps[n] / gaps[n - 1]) for n in (1, 2, 3, 10, 20, 50)]
    needed = {key: int((np.abs(q - EXACT) < NEAR).argmax()) + 1 for key, q in paths.items()}
    smooth = {
        key: bool((np.diff(q) >= 0).all() and q.max() <= EXACT + 1e-4) for key, q in paths.items()
    }
    moving, frozen, through = (needed[name, 0.5] for name in TARGETS)
    calm = [f"{rate:g}" for rate in RATES if smooth["moving", rate]]
    figure, (ax,) = new_plot(1)
    for name in TARGETS:
        ax.plot(paths[name, 0.5][:600], label=name)
    ax.set(title="Step size 0.5", xlabel="update", ylabel="Q")
    ax.legend(frameon=False, title="target")
    return Result(
        {
            "iteration": Table("Q ← 1 + 0.9·Q", ("round", "Q", "distance", "shrunk by"), iteration),
            "targets": Table(
                "Gradient steps on ½δ²",
                ("target", "step size", f"updates to within {NEAR}", "final Q", "never overshoots"),
                [(*key, needed[key], q[-1], smooth[key]) for key, q in paths.items()],
            ),
        },
        [
            f"Q reaches {rounds[-1]:.4g}. Its distance shrinks by {iteration[3][3]:.3g} a round.",
            f"The moving target converges with no overshoot at step sizes "
            f"{', '.join(calm) or 'none'}. "
            f"At 0.5 it needs {moving} updates, and the frozen one {frozen}.",
            f"With the gradient flowing through the target it needs {through}: pulling Q up and "
            f"its target down nearly cancel, and each step is {1 - GAMMA:.1f} times as long.",
        ],
        figure,
    )
