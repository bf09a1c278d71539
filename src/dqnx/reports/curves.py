"""A log's curves: which panels there are, and how Matplotlib draws them."""

import dataclasses
import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dqnx.colors import COLORS
from dqnx.storage.metrics import EVAL_INFO, HELD_OUT, INFO, Columns


@dataclasses.dataclass(frozen=True)
class Panel:
    title: str
    x: str
    # Column and label. The first is drawn solid, the second dashed.
    lines: tuple[tuple[str, str], ...]
    baseline: bool = False
    log_scale: bool = False


_RETURNS = (("eval_return", "greedy"), ("exploring_return", "exploring"))
PANELS = (
    Panel("Return by steps", "step", _RETURNS, baseline=True),
    Panel("Return by time", "seconds", _RETURNS, baseline=True),
    Panel(
        "Q against what was earned", "step", (("eval_q", "predicted"), ("eval_earned", "earned"))
    ),
    Panel("Loss", "step", (("loss", "loss"),), log_scale=True),
    Panel("ε", "step", (("epsilon", "ε"),)),
)
_HELD_OUT_PANELS = (
    Panel("Q of held-out states", "step", ((HELD_OUT + "value", "Q"),)),
    Panel("TD error of held-out steps", "step", ((HELD_OUT + "error", "error"),)),
    Panel("Share of held-out actions taken", "step", ((HELD_OUT + "agreement", "share"),)),
)


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_plot(panels: int, columns: int = 3) -> tuple[Plot, list[Any]]:
    columns = min(columns, panels)
    rows = -(-panels // columns)
    figure = Plot(figsize=(4.6 * columns, 3.3 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for panel in axes:
        panel.set_prop_cycle(color=COLORS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def points(log: Columns, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
    if y not in log:
        return np.zeros(0), np.zeros(0)
    logged = np.isfinite(log[y])
    return log[x][logged], log[y][logged]


def panels_of(logs: list[Columns]) -> list[Panel]:
    """The usual ones, then one for each number in the episodes' last info."""
    columns = (name.removeprefix("eval_") for log in logs for name in log)
    infos = dict.fromkeys(name.removeprefix(INFO) for name in columns if name.startswith(INFO))
    further = (
        Panel(name, "step", ((EVAL_INFO + name, "greedy"), (INFO + name, "exploring")))
        for name in infos
    )
    if not all(HELD_OUT + "value" in log for log in logs):
        return [*PANELS, *further]
    # A run on a log explores nothing, and plays only if it is given an env to be watched in.
    played = (
        p for p in PANELS[:-1] if any(len(points(log, p.x, p.lines[0][0])[0]) for log in logs)
    )
    return [*_HELD_OUT_PANELS, *played, *further]


def plot_run(log: Columns) -> Plot:
    panels = panels_of([log])
    figure, axes = new_plot(len(panels))
    for panel, ax in zip(panels, axes, strict=True):
        for (column, label), style in zip(panel.lines, ("-", "--"), strict=False):
            marker = "." if column.startswith("eval") else ""
            ax.plot(*points(log, panel.x, column), style + marker, label=label)
        for level in points(log, "step", "random_return")[1] if panel.baseline else ():
            ax.axhline(level, color="grey", linestyle=":", label="random policy")
        if panel.log_scale and (log[panel.lines[0][0]] > 0).any():
            ax.set_yscale("log")
        ax.set(title=panel.title, xlabel=panel.x)
        ax.locator_params(axis="x", nbins=5)
        if len(panel.lines) > 1:
            ax.legend(frameon=False)
    return figure
