"""An action space as the indices 0 to n − 1, one for each Q-value."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from dqnx.errors import BadValue, InputError

MAX_COMBINATIONS = 4096


@dataclasses.dataclass(frozen=True)
class Actions:
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...]  # () for Discrete
    dtype: str

    @classmethod
    def of(cls, space: Any) -> "Actions":
        if isinstance(space, spaces.Discrete):
            return cls((int(space.n),), (int(space.start),), (), "int64")
        if isinstance(space, spaces.MultiDiscrete):
            sizes, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        elif isinstance(space, spaces.MultiBinary):
            sizes, starts = [2] * math.prod(space.shape), [0] * math.prod(space.shape)
        elif isinstance(space, spaces.Box):
            raise InputError(
                f"DQN needs discrete actions, and this env's are continuous: {space}. "
                'Wrap it: --wrapper "gymnasium.wrappers.DiscretizeAction(bins=5)".'
            )
        else:
            raise InputError(
                f"Actions must be Discrete, MultiDiscrete or MultiBinary, not {space}."
            )
        if math.prod(sizes) > MAX_COMBINATIONS:
            raise InputError(
                f"{space} has {math.prod(sizes):,} combinations of actions. DQN has one output "
                f"for each, and the limit is {MAX_COMBINATIONS:,}."
            )
        return cls(tuple(sizes), tuple(starts), space.shape, str(space.dtype))

    @functools.cached_property
    def count(self) -> int:
        return math.prod(self.sizes)

    @functools.cached_property
    def table(self) -> np.ndarray:
        """The env's action for each index."""
        combinations = np.indices(self.sizes).reshape(len(self.sizes), -1).T + self.starts
        return combinations.reshape(self.count, *self.shape).astype(self.dtype)

    def action(self, index: int) -> Any:
        return self.table[index].copy() if self.shape else index + self.starts[0]

    def index(self, action: Any) -> int:
        chosen, index = np.ravel(action).tolist(), 0
        if len(chosen) != len(self.sizes):
            raise InputError(f"The action {action!r} is not in the action space.")
        for value, start, size in zip(chosen, self.starts, self.sizes, strict=True):
            if value not in range(start, start + size):
                raise InputError(f"The action {action!r} is not in the action space.")
            index = index * size + int(value) - start
        return index

    def allowed(self, mask: Any, lead: tuple[int, ...] = (), xp: Any = np) -> Any:
        """A flag for each index. A mask over each dimension's own choices is expanded."""
        if isinstance(mask, tuple | list) and self.shape and not lead and np.ndim(mask[0]):
            mask = xp.concatenate(mask)
        flags = xp.asarray(mask) != 0
        if flags.shape not in ((*lead, self.count), (*lead, sum(self.sizes))):
            raise BadValue(f"The action mask has shape {flags.shape}, not {(*lead, self.count)}.")
        if len(self.sizes) == 1:
            return flags
        return flags[..., self.mask_entries(flags.shape[-1])].all(-1)

    def mask_entries(self, length: int) -> np.ndarray:
        """For each index, the entries of a mask of that length that must all be set."""
        # Where the two lengths agree, as for [2, 2], sb3-contrib's reading wins.
        if length != sum(self.sizes):
            return np.arange(self.count)[:, None]
        offsets = np.cumsum((0, *self.sizes[:-1])) - self.starts
        return self.table.reshape(self.count, -1) + offsets
