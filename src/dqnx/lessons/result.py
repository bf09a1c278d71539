"""What a lesson gives: tables, what they show, and a plot."""

import dataclasses
import json
import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from dqnx.reports.curves import Plot
from dqnx.reports.table import format_table


@dataclasses.dataclass(frozen=True)
class Spread:
    """A figure over seeds."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Any) -> "Spread":
        return cls(*map(float, (np.median(values), np.min(values), np.max(values))))

    def __str__(self) -> str:
        return f"{self.median:.3g} ({self.low:.3g} to {self.high:.3g})"


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[Any, ...]]


@dataclasses.dataclass
class Result:
    tables: dict[str, Table]
    shows: list[str]
    figure: Plot
    plot: Path | None = None

    def save_plot(self, path: Path) -> None:
        self.figure.savefig(path, dpi=110)
        self.plot = path

    def to_json(self) -> str:
        tables = {
            name: [dict(zip(t.header, map(_plain, row), strict=True)) for row in t.rows]
            for name, t in self.tables.items()
        }
        return json.dumps({"tables": tables, "shows": self.shows, "plot": str(self.plot)})

    def __str__(self) -> str:
        tables = [f"{t.title}\n{format_table(t.header, t.rows)}" for t in self.tables.values()]
        shows = [
            textwrap.fill(s, 96, initial_indent="* ", subsequent_indent="  ") for s in self.shows
        ]
        return "\n\n".join([*tables, "\n".join(shows), f"Plot: {self.plot}"])


def _plain(value: Any) -> Any:
    if isinstance(value, Spread):
        return {name: _plain(figure) for name, figure in vars(value).items()}
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
