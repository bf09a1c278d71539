"""What is known about a step, as bits."""

from typing import Any

import numpy as np

from dqnx.errors import BadValue

TERMINAL = 1  # nothing follows from it, so it is not bootstrapped
ENDED = 2  # its episode ended. Without TERMINAL: by a time limit. TERMINAL alone is a lost life.
FIRST = 4  # it does not continue this env's previous step
EXPLORED = 8  # its action was not the greedy one
HANDED_OVER = 16  # its next frame is the opponent's view, in a zero-sum game
ABSENT = 32  # it only fills the place of a player who is not there
# A logged step's merit, from 0 to 1, lies in the bits above those, as how often it is halved.
_MERIT_SHIFT, _MERIT_LEVELS = 8, 16


def merit_flags(merit: np.ndarray) -> np.ndarray:
    return np.round(-np.log2(merit) * _MERIT_LEVELS).astype(np.int32) << _MERIT_SHIFT


def merit_of(flags: Any) -> Any:
    return 0.5 ** ((flags >> _MERIT_SHIFT) / _MERIT_LEVELS)


def ending(terminated: object, truncated: object) -> int:
    return TERMINAL | ENDED if terminated else ENDED if truncated else 0


def checked_ending(terminated: Any, truncated: Any) -> int:
    """The same for what a user's code gives, which may be an array or a Series of one flag."""
    if terminated is False and truncated is False:
        return 0
    return ending(_one_flag("terminated", terminated), _one_flag("truncated", truncated))


def _one_flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    flags = np.ravel(False if value is None else value)
    if len(flags) != 1 or flags.dtype.kind not in "biuf" or flags[0] != flags[0]:
        raise BadValue(f"{name} is {value!r}, and must be one True or False.")
    return bool(flags[0])
