"""Which values would corrupt learning. Python envs and compiled ones are held to the same rules."""

import math
from typing import Any

import numpy as np

from dqnx.errors import BadValue, NotFinite
from dqnx.spaces.parts import Part

# Beyond these, a variance no longer fits in 32 bits.
MAX_VALUE, MAX_REWARD = 1e18, 1e15
# For so few entries, plain Python is quicker than NumPy.
FEW = 16


def flaws(values: Any, part: Part) -> Any:
    """Flags the entries of `values` [..., part.size] that the part cannot hold, in NumPy or in
    JAX. Gives None where their type already rules all flaws out."""
    floats = values.dtype.kind == "f"
    if part.role == "symbols":
        low = np.array(part.starts)
        high = low + part.sizes - 1
    elif part.planes > 1:
        low, high = part.levels[0], part.levels[-1]  # type: ignore[assignment]
    elif part.stored_dtype == np.uint8 and values.dtype not in (np.uint8, np.bool_):
        low, high = 0.0, 255.0  # type: ignore[assignment]
    else:
        return ~(abs(values) < MAX_VALUE) if floats else None
    outside = ~((values >= low) & (values <= high))
    return outside | (values % 1 != 0) if floats and part.stored_dtype != np.float32 else outside


def complaint(part: Part, entry: int, value: float) -> BadValue:
    """What is wrong with a value that `flaws` has flagged."""
    if not abs(value) < MAX_VALUE:
        return NotFinite(f"Entry {entry} of {part.name} is {_size_in_words(value)}.")
    if part.role == "symbols":
        low, high = part.starts[entry], part.starts[entry] + part.sizes[entry] - 1
    elif part.planes > 1:
        low, high = int(part.levels[0]), int(part.levels[-1])
    else:
        return BadValue(f"{part.name} holds values that are not bytes, as its space says.")
    return BadValue(f"{part.name} holds {value:.8g}, and its space says {low} to {high}.")


def check_values(values: np.ndarray, part: Part) -> None:
    if values.dtype.kind not in "biuf":
        raise BadValue(f"{part.name} is not an array of numbers.")
    if _plainly_sound(values, part):
        return
    with np.errstate(invalid="ignore"):
        flawed = flaws(values, part)
    if flawed is not None and flawed.any():
        place = tuple(np.argwhere(flawed)[0])
        raise complaint(part, place[-1], float(values[place]))


def checked_reward(reward: Any) -> float:
    if type(reward) is float and -MAX_REWARD < reward < MAX_REWARD:
        return reward
    try:
        value = float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError) as error:
        raise BadValue(f"The reward is {reward!r}, not a number.") from error
    if not -MAX_REWARD < value < MAX_REWARD:
        raise reward_complaint(value)
    return value


def reward_complaint(value: float) -> BadValue:
    return NotFinite(f"The reward is {_size_in_words(value)}.")


def mask_complaint(missing: bool = False) -> BadValue:
    problem = "is missing" if missing else "allows no action"
    return BadValue(f"The action mask {problem}, and the episode has not ended.")


def norm(array: np.ndarray) -> float:
    """NaN or infinite if any entry is."""
    if array.ndim == 1 and len(array) <= FEW:
        return math.hypot(*array.tolist())
    return math.sqrt(np.vdot(array, array))


def _plainly_sound(values: np.ndarray, part: Part) -> bool:
    """A shortcut for the commonest steps, which `flaws` would slow down."""
    if part.role == "numbers":
        return values.dtype.kind != "f" or norm(values) < MAX_VALUE
    if part.role != "symbols" or values.ndim > 1 or len(values) > FEW or values.dtype.kind == "f":
        return False
    entries = zip(values.tolist(), part.starts, part.sizes, strict=True)
    return all(start <= value < start + size for value, start, size in entries)


def _size_in_words(value: float) -> str:
    if math.isfinite(value):
        return f"{value:.3g}, which is too large to learn from"
    return "NaN" if math.isnan(value) else "infinite"
