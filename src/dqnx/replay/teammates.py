"""Reads a team's steps together."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from dqnx.replay.readers import Batch, Reader, Starts
from dqnx.replay.ring import Replay, Ring


@dataclasses.dataclass(frozen=True)
class Teammates:
    """A team's lanes lie side by side. A start gives each member's rows, one after another."""

    inner: Reader
    size: int

    @property
    def span(self) -> int:
        return self.size * self.inner.span

    def read(self, ring: Ring, replay: Replay, starts: Starts, step: Any, key: Any = None) -> Batch:
        first = starts - starts % self.size
        first += self.size * (first < replay.oldest)
        members = (first[:, None] + jnp.arange(self.size)).ravel()
        return self.inner.read(ring, replay, members, step, key)
