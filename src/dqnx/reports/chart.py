"""Lays curves out as SVG coordinates, for the report's template.

The page draws its own charts: Matplotlib takes seconds for a hundred runs, and its text would not
follow the page's width or theme.
"""

import dataclasses
from typing import Any

import numpy as np
from matplotlib import ticker

from dqnx.reports import statistics
from dqnx.reports.curves import Panel, points
from dqnx.storage.metrics import Columns

WIDTH, HEIGHT = 400, 250
LEFT, RIGHT, TOP, BOTTOM = 46, 386, 8, 214
MOST_POINTS, BAND_POINTS = 300, 50


@dataclasses.dataclass
class Curve:
    group: int
    dashed: bool
    x: np.ndarray
    y: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None


def lay_out(panel: Panel, groups: list[list[Columns]]) -> dict[str, Any]:
    """`groups` holds the logs of each set of runs that differ only in their seed."""
    curves = [
        curve
        for group, logs in enumerate(groups)
        for dashed, (column, _) in enumerate(panel.lines)
        if (curve := _curve(group, bool(dashed), [_points(log, panel, column) for log in logs]))
    ]
    randoms = [
        y for logs in groups for log in logs for y in points(log, "step", "random_return")[1]
    ]
    baseline = [float(np.mean(randoms))] if panel.baseline and randoms else []
    chart = {"panel": panel, "curves": [], "baseline": None}
    if not curves:
        return chart
    heights = np.concatenate([baseline, *(np.ravel(c.band or c.y) for c in curves)])
    low, high = _limits(heights.min(), heights.max())
    end = max(curve.x[-1] for curve in curves) or 1

    def across(x: Any) -> Any:
        return np.round(LEFT + x / end * (RIGHT - LEFT), 1)

    def down(y: Any) -> Any:
        return np.round(BOTTOM - (y - low) / (high - low) * (BOTTOM - TOP), 1)

    def path(x: np.ndarray, y: np.ndarray) -> str:
        return " ".join(
            f"{a},{b}" for a, b in zip(across(x).tolist(), down(y).tolist(), strict=True)
        )

    def outline(curve: Curve) -> str | None:
        if curve.band is None or curve.dashed:
            return None
        return path(np.r_[curve.x, curve.x[::-1]], np.r_[curve.band[0], curve.band[1][::-1]])

    def label(y: float) -> str:
        return f"{10**y:.2g}" if panel.log_scale else _short(y)

    return chart | {
        "curves": [{"curve": c, "line": path(c.x, c.y), "band": outline(c)} for c in curves],
        "baseline": down(baseline[0]) if baseline else None,
        "x_ticks": [(across(x), _short(x)) for x in _ticks(0, end, False)],
        "y_ticks": [(down(y), label(y)) for y in _ticks(low, high, panel.log_scale)],
    }


def _points(log: Columns, panel: Panel, column: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = points(log, panel.x, column)
    return (x[y > 0], np.log10(y[y > 0])) if panel.log_scale else (x, y)


def _curve(group: int, dashed: bool, lines: list[tuple[np.ndarray, np.ndarray]]) -> Curve | None:
    lines = [(x, y) for x, y in lines if len(x)]
    if not lines:
        return None
    if len(lines) == 1:
        x, y = lines[0]
        if len(x) > MOST_POINTS:
            x, y = (np.array([*map(np.mean, np.array_split(v, MOST_POINTS))]) for v in (x, y))
        return Curve(group, dashed, x, y)
    grid = np.linspace(max(x[0] for x, _ in lines), max(x[-1] for x, _ in lines), BAND_POINTS)
    # A run that stopped early keeps its last value.
    values = np.stack([np.interp(grid, x, y) for x, y in lines], -1)
    if dashed:
        return Curve(group, dashed, grid, statistics.interquartile_mean(values))
    middle, low, high = statistics.estimate([values])
    return Curve(group, dashed, grid, middle, (low, high))


def _limits(low: float, high: float) -> tuple[float, float]:
    margin = 0.05 * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def _ticks(low: float, high: float, whole: bool) -> list[float]:
    locator = ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole)
    return [tick for tick in locator.tick_values(low, high) if low <= tick <= high]


def _short(value: float) -> str:
    for size, suffix in (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0:.4g}"
