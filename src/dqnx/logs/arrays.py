"""Arrays with a row for each step, as episodes."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dqnx.errors import InputError
from dqnx.logs.episodes import from_transitions
from dqnx.logs.log import Log, side_by_side
from dqnx.spaces.checks import MAX_REWARD, MAX_VALUE


def read_arrays(given: dict[str, Any], observation_space: Any, action_space: Any) -> Log:
    """`given` has the arguments of `Dataset` that are not None."""
    trees = {name: _as_arrays(name, value, observation_space) for name, value in given.items()}
    _check_shapes(trees)
    rewards = _one_each(trees, "rewards", abs, MAX_REWARD).astype(np.float32)
    terminal, cut = (
        _one_each(trees, name, lambda flags: (flags != 0) & (flags != 1), 1) == 1
        for name in ("terminated", "truncated")
    )
    steps = {"action": side_by_side(jax.tree.leaves(trees["actions"])), "reward": rewards}
    if "probabilities" in trees:
        steps["probability"] = _one_each(trees, "probabilities", lambda p: (p <= 0) | (p > 1), 1)
    masks, next_masks = _masks(trees)
    seen, following = (trees["observations"], masks), (trees["next_observations"], next_masks)
    episodes = from_transitions(seen, following, terminal, cut, **steps)
    breaks = len(episodes.starts) - 1 - np.count_nonzero((terminal | cut)[:-1])
    is_table = observation_space is None and _is_table(trees["observations"])
    return Log(
        episodes,
        returns=np.add.reduceat(rewards, episodes.starts, dtype=float),
        size=len(rewards),
        columns=tuple(trees["observations"]) if is_table else (),
        observation_space=observation_space,
        action_space=action_space,
        shuffled=bool(2 * breaks > np.count_nonzero(~(terminal | cut))),
    )


def _as_arrays(name: str, value: Any, space: Any) -> Any:
    """A list is rows. A dict, a DataFrame, or a tuple of arrays has a member for each part."""
    if hasattr(value, "columns") and name.endswith("observations"):
        value = {column: value[column] for column in value.columns}
    elif isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = {key: [row[key] for row in value] for key in value[0]}
    elif isinstance(value, list) and isinstance(getattr(space, "spaces", None), tuple):
        value = tuple(map(list, zip(*value, strict=True))) if "observations" in name else value
    if isinstance(value, Mapping):
        return {str(key): _as_arrays(f"{name}[{key!r}]", v, None) for key, v in value.items()}
    if isinstance(value, tuple) and isinstance(getattr(space, "spaces", None), tuple):
        return tuple(_as_arrays(f"{name}[{i}]", v, None) for i, v in enumerate(value))
    try:
        array = np.asarray(value)
        if array.dtype.kind in "OUT" and all(isinstance(cell, str) for cell in array.flat):
            return array.astype(object)
        array = array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers, or of words: {error}") from error
    if not array.ndim:
        raise InputError(f"{name} must have a row for each step, and is {value!r}.")
    if array.dtype.kind == "f" and (flawed := ~(abs(array) < MAX_VALUE)).any():
        place = np.argwhere(flawed)[0].tolist()
        raise InputError(f"{name}{place} is {array[tuple(place)]}. Put a number there.")
    return array


def _check_shapes(trees: dict[str, Any]) -> None:
    count = len(jax.tree.leaves(trees["rewards"])[0])
    if not count:
        raise InputError("The arrays hold no step.")
    for name, tree in trees.items():
        for leaf in jax.tree.leaves(tree):
            if len(leaf) != count:
                raise InputError(f"{name} has {len(leaf):,} rows, and rewards has {count:,}.")
    now, later = (jax.tree.map(np.shape, trees[n]) for n in ("observations", "next_observations"))
    if now != later:
        raise InputError(f"observations has shape {now}, and next_observations has {later}.")


def _one_each(trees: dict[str, Any], name: str, measure: Any, limit: float) -> np.ndarray:
    """A number for each step, whose `measure` is under the limit. Zeros if none were given."""
    values = trees.get(name, np.zeros(len(trees["rewards"])))
    if not isinstance(values, np.ndarray) or values.dtype == object or values[0].size != 1:
        raise InputError(f"{name} must be one number for each step.")
    values = values.ravel()
    if (flawed := measure(values) >= limit).any():
        rule = {"rewards": "small enough to learn from", "probabilities": "above 0 and at most 1"}
        step = flawed.argmax()
        raise InputError(
            f"{name}[{step}] is {values[step]}, and must be {rule.get(name, 'True or False')}."
        )
    return values


def _masks(trees: dict[str, Any]) -> tuple[Any, Any]:
    if ("masks" in trees) != ("next_masks" in trees):
        raise InputError("Give both masks and next_masks, or neither.")
    if "masks" not in trees:
        return None, None
    masks, following = (side_by_side([trees[name]]) != 0 for name in ("masks", "next_masks"))
    if masks.shape != following.shape:
        raise InputError(f"masks has shape {masks.shape}, and next_masks has {following.shape}.")
    return masks, following


def _is_table(observations: Any) -> bool:
    return isinstance(observations, dict) and all(
        isinstance(member, np.ndarray) for member in observations.values()
    )
