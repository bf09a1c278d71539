"""The log: its columns, and its form as CSV."""

import array
import collections
import csv
import math
import re
from collections.abc import Iterable

import numpy as np

COLUMNS = {
    "step": "Transitions collected.",
    "episodes": "Exploring episodes finished.",
    "updates": "Gradient steps taken.",
    "target_updates": "Times that the target network has been due to move.",
    "seconds": "Wall time of the run, without the time that it lay stopped.",
    "epsilon": "The chance of a random action.",
    "exploring_return": "Mean return of the training episodes that ended since the last row.",
    "episode_length": "Their mean length.",
    "timeout_share": "The share of them that a time limit ended.",
    "reward_min": "The lowest reward since the last row.",
    "reward_max": "The highest.",
    "reward_wait": "Mean steps that a reward near that highest came after another, or the start.",
    "loss": "Mean loss since the last row, in the value unit where that is learned.",
    "q_mean": "Mean of the best Q in the next states that were replayed.",
    "q_spread": "Its standard deviation over those states.",
    "dead_units": "The share of the torso's outputs that were off (0 or less) for a whole batch.",
    "clipped_targets": "The share of the categorical target that fell outside its atoms.",
    "eval_return": "Mean return of the greedy policy, on episodes of its own.",
    "eval_std": "Its standard deviation over those episodes.",
    "eval_q": "Mean Q of the actions taken in them.",
    "eval_earned": "Mean discounted return that really followed those actions.",
    "eval_top_action": "The share of the most used action in them.",
    "random_return": "Mean return of a random policy, measured at the first evaluation.",
    "random_std": "Its standard deviation over episodes.",
    "history_gain": "The share of the variance of a step's outcome that only the past explains.",
}
_COUNTS = ("step", "episodes", "updates", "target_updates")

Row = dict[str, float]
Columns = dict[str, np.ndarray]
# The prefixes of further columns: the mean of each number in the episodes' last `info`.
INFO, EVAL_INFO = "info_", "eval_info_"
HELD_OUT = "held_out_"  # and of what a run on a log measures in place of playing
MOST_COLUMNS = 100


def names_in(rows: Iterable[Iterable[str]]) -> list[str]:
    prefixes = INFO, EVAL_INFO, HELD_OUT
    further = (name for row in rows for name in row if name.startswith(prefixes))
    return list(dict.fromkeys([*COLUMNS, *further]))[:MOST_COLUMNS]


def mean_numbers(infos: list[dict[str, float]], prefix: str = "") -> Row:
    """Each over the episodes that have it."""
    values = collections.defaultdict(list)
    for info in infos:
        for name, value in info.items():
            values[prefix + name].append(value)
    return {name: sum(seen) / len(seen) for name, seen in values.items()}


def to_line(row: Row, names: list[str]) -> str:
    values = (row.get(name, math.nan) for name in names)
    return ",".join("" if math.isnan(value) else f"{value:.10g}" for value in values) + "\n"


def read_columns(lines: Iterable[str]) -> tuple[Columns, bool]:
    """Reads a log by its own header, also after a spreadsheet has saved it.

    Gives the rows that can be read, and whether the text holds nothing else.
    """
    lines, whole = iter(lines), True
    for header in lines:
        if start := re.match(r'\s*"?step"?\s*([,;\t])', header, re.IGNORECASE):
            break
        whole &= not header.strip()
    else:
        return to_columns([]), whole
    separator = start[1]
    names = [name.strip().lower() for name in next(csv.reader([header], delimiter=separator))]
    wanted = names_in([names])
    known = [place for place, name in enumerate(names) if name in wanted]
    whole &= len(known) == len(names)
    values, last_step = array.array("d"), 0.0
    for line in lines:
        # Line by line, so that a stray quote costs one row. Without quotes, splitting is quicker.
        cells = line.split(separator)
        if '"' in line or separator != ",":
            cells = next(csv.reader([line], delimiter=separator))
            cells = [cell.replace(",", "" if separator == "," else ".") for cell in cells]
        row = _numbers(cells, known) if len(cells) == len(names) else None
        if row and row[0] > last_step:
            values.extend(row)
            last_step = row[0]
        else:
            whole &= not "".join(cells).strip()
    table = np.frombuffer(values).reshape(-1, len(known))
    found = {names[place]: column for place, column in zip(known, table.T, strict=True)}
    missing = np.full(len(table), math.nan)
    return _typed({name: found.get(name, missing) for name in wanted}), whole


def to_columns(rows: list[Row]) -> Columns:
    names = names_in(rows)
    return _typed({name: np.array([row.get(name, math.nan) for row in rows]) for name in names})


def to_rows(columns: Columns) -> list[Row]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def reward_range(lowest: Iterable[float], highest: Iterable[float]) -> float:
    """How much one unlucky step can cost, by the rewards that the log has seen."""
    seen = [reward for reward in (*lowest, *highest) if math.isfinite(reward)]
    return max(seen, default=0.0) - min(seen, default=0.0)


def _numbers(cells: list[str], places: list[int]) -> list[float] | None:
    try:
        return [float(cells[place].strip() or "nan") for place in places]
    except ValueError:
        return None


def _typed(columns: Columns) -> Columns:
    return columns | {name: np.nan_to_num(columns[name]).astype(int) for name in _COUNTS}
