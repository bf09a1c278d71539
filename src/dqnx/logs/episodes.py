"""Steps in order of time, an episode after another, with each observation held once."""

import dataclasses
from typing import Any

import jax
import numpy as np

from dqnx.replay.flags import ENDED, FIRST, TERMINAL


@dataclasses.dataclass(frozen=True)
class Episodes:
    """`seen` is what was observed: arrays in any tree, with a row for each observation. Every
    other array has a row for each step."""

    seen: Any
    before: np.ndarray  # the row of `seen` that the step acted on
    after: np.ndarray  # and the one that it led to
    action: Any
    reward: np.ndarray
    flags: np.ndarray
    probability: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.flags)

    @property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(self.flags & FIRST)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self))

    @property
    def numbers(self) -> np.ndarray:
        """Of each step's episode."""
        return np.cumsum(self.flags & FIRST > 0) - 1

    @property
    def times(self) -> np.ndarray:
        """Of each step within its episode."""
        return np.arange(len(self)) - self.starts[self.numbers]

    def take(self, steps: np.ndarray) -> "Episodes":
        """Wherever these do not follow each other, one episode is cut and another begins."""
        before, after = self.before[steps], self.after[steps]
        used = np.zeros(len(jax.tree.leaves(self.seen)[0]), bool)
        used[before] = used[after] = True
        rows = np.cumsum(used, dtype=np.int32) - 1
        return Episodes(
            jax.tree.map(lambda leaf: leaf[used], self.seen),
            rows[before],
            rows[after],
            self.action[steps],
            self.reward[steps],
            flags_of(self.flags[steps] & TERMINAL > 0, self._ends_among(steps)),
            None if self.probability is None else self.probability[steps],
        )

    def shuffled_steps(self, seed: int) -> np.ndarray:
        """All steps, with the episodes in a random order."""
        ranks = np.random.default_rng(seed).permutation(len(self.starts))
        return np.argsort(ranks[self.numbers], kind="stable")

    def _ends_among(self, steps: np.ndarray) -> np.ndarray:
        return (self.flags[steps] & ENDED > 0) | (np.diff(steps, append=-1) != 1)


def flags_of(terminal: np.ndarray, last: np.ndarray) -> np.ndarray:
    """`last` marks each episode's last step, and so the very last."""
    return (TERMINAL * terminal | ENDED * last | FIRST * np.roll(last, 1)).astype(np.uint8)


def from_transitions(
    seen: Any, following: Any, terminal: np.ndarray, last: np.ndarray, **steps: Any
) -> Episodes:
    """A step that does not lead to the next one's observation also ends its episode."""
    last = last | terminal
    for now, later in zip(jax.tree.leaves(seen), jax.tree.leaves(following), strict=True):
        last[:-1] |= (later[:-1] != now[1:]).any(tuple(range(1, now.ndim)))
    last[-1] = True
    before = np.arange(len(last), dtype=np.int32)
    after = np.where(last, len(last) + np.cumsum(last, dtype=np.int32) - 1, before + 1)
    both = jax.tree.map(lambda now, later: np.concatenate([now, later[last]]), seen, following)
    return Episodes(both, before, after, flags=flags_of(terminal, last), **steps)


def from_rows(seen: Any, terminal: np.ndarray, last: np.ndarray, **steps: Any) -> Episodes:
    """Each row leads to the next. So the last of a cut episode only shows where it had got to."""
    kept = terminal | ~last
    before = np.flatnonzero(kept).astype(np.int32)
    flags = flags_of(terminal[kept], (terminal | np.roll(~kept, -1))[kept])
    steps = jax.tree.map(lambda array: array[kept], steps)
    return Episodes(seen, before, before + ~terminal[kept], flags=flags, **steps)
