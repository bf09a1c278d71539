"""An agent that was made from a log meets an env, whose spaces the log only hinted at."""

import dataclasses
import math
from typing import Any

from dqnx.errors import InputError
from dqnx.spaces.actions import Actions
from dqnx.spaces.layout import Layout
from dqnx.spaces.reading import leaves_of
from dqnx.spaces.rows import listed


def met(layout: Layout, observation_space: Any, actions: Actions, masked: bool) -> Layout:
    """The layout in that env. The network's inputs and outputs stay as they are."""
    shown = sum(math.prod(leaf.shape) for _, leaf in leaves_of(observation_space))
    seen = sum({part.path: part.size for part in layout.parts}.values())
    if seen != shown:
        raise InputError(f"its log's observations have {seen} values, and the env's have {shown}.")
    own = layout.actions
    if len(own.sizes) != len(actions.sizes):
        counts = f"{len(own.sizes)} columns, and the env's have {len(actions.sizes)}"
        raise InputError(f"its log's actions have {counts}.")
    pairs = zip(own.each_values, actions.each_values, strict=True)
    by_value = all(_takes(theirs, value) for ours, theirs in pairs for value in ours)
    if not by_value and layout.log and layout.log.choices and own.sizes == actions.sizes:
        own = dataclasses.replace(actions, in_rows=own.in_rows)
    elif not by_value or (masked and own.each_values != actions.each_values):
        raise InputError(
            f"its log's actions are {listed(own.all_values.tolist())}, and the env's are "
            f"{listed(actions.all_values.tolist())}. Before fit, list them all in the env's order: "
            "choices= for a table, or action_space= for arrays."
        )
    own = dataclasses.replace(own, shape=actions.shape, dtype=actions.dtype, form=actions.form)
    return dataclasses.replace(layout, actions=own, masked=masked or layout.holds_mask)


def _takes(values: tuple[Any, ...], value: Any) -> bool:
    """Floats are the bins of a range, all of which the env takes."""
    if isinstance(value, str) or not isinstance(values[0], float):
        return value in values
    margin = 1e-6 * (values[-1] - values[0])
    return values[0] - margin <= value <= values[-1] + margin
