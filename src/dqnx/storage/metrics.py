"""The log: its columns, and its form as CSV."""

import csv
import io
import math
from pathlib import Path

import numpy as np

from dqnx.storage.files import damaged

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
}
_COUNTS = ("step", "episodes", "updates", "target_updates")

Row = dict[str, float]
Columns = dict[str, np.ndarray]
HEADER = ",".join(COLUMNS) + "\n"


def to_line(row: Row) -> str:
    values = (row.get(name, math.nan) for name in COLUMNS)
    return ",".join("" if math.isnan(value) else f"{value:.10g}" for value in values) + "\n"


def from_text(text: str, path: Path) -> list[Row]:
    """A last line that is still being written is left out."""
    lines = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))
    try:
        return [{name: float(line[name] or "nan") for name in COLUMNS} for line in lines]
    except (KeyError, ValueError) as error:
        raise damaged(path, f"line {lines.line_num} is not a row of the log ({error})") from error


def to_columns(rows: list[Row]) -> Columns:
    return {
        name: np.array([row.get(name, math.nan) for row in rows], int if name in _COUNTS else float)
        for name in COLUMNS
    }
