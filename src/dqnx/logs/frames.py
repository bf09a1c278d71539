"""A log as an agent sees it: frames, and action indices."""

import dataclasses
from typing import Any

import jax
import numpy as np

from dqnx.errors import BadValue, InputError
from dqnx.logs.episodes import Episodes
from dqnx.logs.interface import MOST_AMOUNTS
from dqnx.logs.log import Log, side_by_side
from dqnx.replay.flags import TERMINAL
from dqnx.spaces import Actions, Layout
from dqnx.spaces.rows import column_names, folded, listed

PIECE_BYTES = 1 << 22
UNKNOWN = -1  # the index of an action that the agent does not have


def framed(log: Log, layout: Layout, any_action: bool = False) -> Episodes:
    """Without `any_action`, one that the agent does not have is refused."""
    episodes, (observations, masks) = log.episodes, log.episodes.seen
    if layout.masked and masks is None and not layout.holds_mask:
        raise InputError(
            f"The agent needs action masks, and {log.name} has none. Give columns mask_0, mask_1 "
            "and so on, or masks= and next_masks= with arrays."
        )
    action = _indices(episodes.action, layout.actions)
    unknown = (layout.actions.by_row(action) == UNKNOWN).any(-1)
    if unknown.any() and not any_action:
        step = int(unknown.argmax())
        raise log.refusal(
            step,
            f"has the action {listed(episodes.action[step].tolist())}, and the actions are "
            f"{listed(layout.actions.all_values.tolist())}.",
        )
    try:
        frames = _frames(layout, _shaped_for(layout, observations, log.columns), masks)
    except BadValue as error:
        raise InputError(f"{log.name} does not fit the agent: {error}") from error
    if layout.masked:
        allowed = layout.decode(frames)["mask"]
        entries = layout.actions.row_starts + layout.actions.by_row(action)
        forbidden = ~allowed[episodes.before[:, None], entries].all(-1) & ~unknown
        if forbidden.any():
            problem = "has an action that its mask forbids. Check the order of the mask's flags."
            raise log.refusal(int(forbidden.argmax()), problem)
        stuck = layout.actions.stuck(allowed != 0).any(-1)
        if (lost := stuck[episodes.after] & (episodes.flags & TERMINAL == 0)).any():
            problem = "is followed by a mask that allows no action, and is not terminated."
            raise log.refusal(int(lost.argmax()), problem)
        allowed[stuck] = 1  # Nothing is chosen after an ending.
    return dataclasses.replace(episodes, seen=frames, action=action)


def _frames(layout: Layout, observations: Any, masks: Any) -> np.ndarray:
    count, size = len(jax.tree.leaves(observations)[0]), max(PIECE_BYTES // layout.nbytes, 1)
    frames = np.empty((count, layout.words), layout.word)
    for start in range(0, count, size):
        rows = slice(start, min(start + size, count))
        piece, mask = jax.tree.map(lambda leaf, rows=rows: leaf[rows], (observations, masks))
        lead = (rows.stop - start,)
        allowed = layout.allowed(piece, mask, lead) if layout.masked else None
        frames[rows] = layout.rows(piece, allowed, lead)
    return frames


def _shaped_for(layout: Layout, observations: Any, columns: tuple[str, ...]) -> Any:
    """An agent that knows an env's observations takes a table by the names that `record` gives
    the columns, or else in order."""
    if layout.parts[0].width:
        return observations if columns else side_by_side(jax.tree.leaves(observations))
    if not columns:
        return observations
    leaves = {part.path: part for part in layout.parts}
    wanted = [folded(name) for path, p in leaves.items() for name in column_names(path, p.size)]
    flat = {
        folded(name): entry
        for column in columns
        for values in [side_by_side([observations[column]]).T]
        for name, entry in zip(column_names((column,), len(values)), values, strict=True)
    }
    if flat.keys() >= {*wanted}:
        flat = {name: flat[name] for name in wanted}
    elif len(flat) != len(wanted):
        raise BadValue(
            f"it sees {len(wanted)} values, and the observation's columns are {listed(columns)}. "
            "Name the right ones, in order, with observation= (--observation)."
        )
    entries, tree = iter(flat.values()), {}  # type: ignore[var-annotated]
    for path, part in leaves.items():
        *keys, last = ("all", *path)
        node = tree
        for key in keys:
            node = node.setdefault(key, {})
        own = np.stack([next(entries) for _ in range(part.size)], -1)
        node[last] = own.reshape(-1, *part.shape)
    return tree["all"]


def _indices(logged: np.ndarray, actions: Actions) -> np.ndarray:
    if logged.shape[1] != len(actions.sizes):
        raise InputError(
            f"The log's actions have {logged.shape[1]} columns, and the agent's have "
            f"{len(actions.sizes)}. Name them with action= (--action)."
        )
    choices = np.stack([*map(_choices, logged.T, actions.each_values)], -1)
    if actions.in_rows:
        return choices
    joint = np.ravel_multi_index(tuple(choices.T), actions.sizes, mode="clip")
    return np.where((choices == UNKNOWN).any(-1), UNKNOWN, joint).astype(np.int32)


def _choices(logged: np.ndarray, values: tuple[Any, ...]) -> np.ndarray:
    """A continuous action counts as the nearest bin."""
    if isinstance(logged[0], str) or isinstance(values[0], str):
        places = {folded(value): place for place, value in enumerate(values)}
        known = {word: places.get(folded(word), UNKNOWN) for word in set(logged)}
        return np.fromiter(map(known.__getitem__, logged), np.int32, len(logged))
    logged, order = logged.astype(float), np.argsort(values)
    rising = np.array(values, float)[order]
    nearest = np.searchsorted((rising[1:] + rising[:-1]) / 2, logged)
    exact = np.isclose(logged, rising[nearest], rtol=1e-6, atol=0)
    binned = isinstance(values[0], float) and len(np.unique(logged[~exact])) > MOST_AMOUNTS / 2
    return np.where(exact | binned, order[nearest], UNKNOWN).astype(np.int32)
