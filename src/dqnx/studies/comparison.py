"""The table that compares rows of runs."""

import dataclasses
import math
from pathlib import Path

import numpy as np

from dqnx.reports import statistics
from dqnx.reports.table import cell_text, format_table

ALL_ENVS = "all envs (0 is the worst run on each, 1 the best)"


@dataclasses.dataclass(frozen=True)
class Row:
    env: str
    name: str
    scores: tuple[float, ...]
    iqm: float
    low: float
    high: float
    beats_first: float | None


@dataclasses.dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    failures: dict[Path, str]

    def __repr__(self) -> str:
        header = ("", "runs", "IQM", "95% interval", "P(beats first)")
        blocks = [
            format_table((env, *header[1:]), [_cells(row) for row in self.rows if row.env == env])
            for env in dict.fromkeys(row.env for row in self.rows)
        ]
        failed = [cell_text(f"Failed: {path}: {error}") for path, error in self.failures.items()]
        return "\n\n".join(blocks + ["\n".join(failed)] * bool(failed))


def compare(scores: dict[str, dict[str, list[float]]], failures: dict[Path, str]) -> Comparison:
    """`scores` is by env, then by row."""
    rows = []
    for env, by_name in scores.items():
        rows += _rows(env, {name: [np.array(values)] for name, values in by_name.items()})
    if len(scores) > 1:
        scaled = [_scaled(by_name) for by_name in scores.values()]
        rows += _rows(ALL_ENVS, {name: [env[name] for env in scaled] for name in scaled[0]})
    return Comparison(rows, failures)


def _scaled(by_name: dict[str, list[float]]) -> dict[str, np.ndarray]:
    every = [value for values in by_name.values() for value in values] or [0.0]
    low, span = min(every), (max(every) - min(every)) or 1
    return {name: (np.array(values) - low) / span for name, values in by_name.items()}


def _rows(env: str, tasks: dict[str, list[np.ndarray]]) -> list[Row]:
    rows, first = [], next(iter(tasks.values()))
    for name, ours in tasks.items():
        whole = all(map(len, ours))
        iqm, low, high = map(float, statistics.estimate(ours)) if whole else [math.nan] * 3
        comparable = whole and ours is not first and all(map(len, first))
        chance = statistics.chance_to_beat(ours, first) if comparable else None
        rows.append(Row(env, name, tuple(np.concatenate(ours).tolist()), iqm, low, high, chance))
    return rows


def _cells(row: Row) -> tuple[object, ...]:
    interval = "-" if math.isnan(row.low) else f"{row.low:.4g} to {row.high:.4g}"
    chance = "-" if row.beats_first is None else f"{row.beats_first:.2f}"
    return row.name, len(row.scores), "-" if math.isnan(row.iqm) else row.iqm, interval, chance
