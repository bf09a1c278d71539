"""A table with a row for each step, as episodes."""

import dataclasses
import itertools
import re
from typing import Any

import numpy as np

from dqnx.errors import InputError
from dqnx.logs.cells import name_of, open_table
from dqnx.logs.episodes import from_rows, from_transitions
from dqnx.logs.header import Roles, roles_of
from dqnx.logs.log import Log, side_by_side
from dqnx.logs.values import Values
from dqnx.spaces.reading import FLOAT32_REACH, MASK_KEYS
from dqnx.spaces.rows import LogForm, folded


def read_table(source: Any, form: LogForm) -> Log:
    with open_table(source, form.reward or "reward", form.decimal, form.encoding) as cells:
        try:
            roles = roles_of(cells.names, form)
            twins = dict(zip(roles.observation, roles.following, strict=False))
            as_words = [*roles.categories, *(twins[p] for p in roles.categories if p in twins)]
            values = Values(cells, roles.used, as_words, roles.episode)
            log = _log(values, roles, cells.names, form)
            return dataclasses.replace(log, name=name_of(source))
        except InputError as error:
            raise InputError(f"In {name_of(source)}: {error}") from error


def _log(values: Values, roles: Roles, names: list[str], form: LogForm) -> Log:
    ids = values.ids(roles.episode)
    in_order = (ids[1:] >= ids[:-1]).all()
    order = np.arange(len(ids)) if in_order else np.argsort(ids, kind="stable")
    last = np.append(np.diff(ids[order]) != 0, True)
    terminal = _terminal(values, roles, order, last, form.ends)

    def columns(places: list[int]) -> dict[str, np.ndarray]:
        read = (_compact(values.numbers_or_words(place))[order] for place in places)
        return _with_mask_joined(dict(zip(observed, read, strict=True)))

    observed = [names[place] for place in roles.observation]
    seen = columns(roles.observation)
    action = side_by_side([values.numbers_or_words(place) for place in roles.action])[order]
    steps = {"action": action, "reward": values.rewards(roles.reward)[order].astype(np.float32)}
    if roles.probability is not None:
        steps["probability"] = values.probabilities(roles.probability)[order].astype(np.float32)
    mask = (
        side_by_side([values.flags(place) for place in roles.mask])[order] if roles.mask else None
    )
    # Where a mask is needed, the log has none for what follows a cut episode's last row.
    if roles.following and (mask is None or (terminal == last).all()):
        following = (columns(roles.following), None if mask is None else np.roll(mask, -1, 0))
        episodes = from_transitions((seen, mask), following, terminal, last, **steps)
        rows = order
    elif (terminal | ~last).any():
        episodes = from_rows((seen, mask), terminal, last, **steps)
        rows = order[episodes.before]
    else:
        raise InputError(
            "Every episode has one row and is cut, so no row shows what an action led to. "
            'If each decision stands alone, give ends="terminal".'
        )
    return Log(
        episodes,
        form=dataclasses.replace(form, observation=tuple(observed)),
        columns=tuple(seen),
        returns=np.add.reduceat(steps["reward"], np.flatnonzero(np.roll(last, 1)), dtype=float),
        rows=values.rows[rows].astype(np.int32),
        size=len(ids),
    )


def _terminal(
    values: Values, roles: Roles, order: np.ndarray, last: np.ndarray, ends: str | None
) -> np.ndarray:
    flags = {}
    for place in {roles.terminated, roles.truncated} - {None}:
        assert place is not None
        flags[place] = values.flags(place)[order]
        if (early := flags[place] & ~last).any():
            end = int(early.argmax())
            problem = (
                f"That ends its episode, which goes on in row {values.rows[order[end + 1]] + 1:,}. "
                "Give each episode an id of its own, and keep its rows in order of time."
            )
            raise values.refusal(place, order[end], problem)
    if roles.terminated is not None:
        return flags[roles.terminated]
    cut = np.zeros_like(last) if roles.truncated is None else flags[roles.truncated]
    return last & ~cut & (ends == "terminal")


def _compact(values: np.ndarray) -> np.ndarray:
    """In 32 bits, where those keep all that the network would see."""
    small = values.dtype.kind == "f" and abs(values).max() <= FLOAT32_REACH
    return values.astype(np.float32) if small else values


def _with_mask_joined(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A mask that is part of the observation is one key, as it is in an env."""

    def key_of(name: str) -> str:
        stem = re.sub(r"_\d+$", "", folded(name))
        return stem if stem in MASK_KEYS else name

    joined = {}
    for key, names in itertools.groupby(columns, key_of):
        arrays = [columns[name] for name in names]
        joined[key] = side_by_side(arrays) if key in MASK_KEYS else arrays[0]
    return joined
