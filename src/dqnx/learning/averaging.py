"""The weights that the greedy agent plays with.

Each update leaves noise in the weights, which is enough to flip actions whose values are close.
Their average over recent updates has far less (Polyak and Juditsky 1992).
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dqnx.xla.dials import Dial, is_on
from dqnx.xla.packing import Packed


@dataclasses.dataclass(frozen=True)
class Averaging:
    """Over about the newest `share` of the updates so far, so it never lags far. 0 keeps none."""

    share: Dial[float]

    def first(self, online: Packed) -> Packed | None:
        return online if is_on(self.share) else None

    def follow(
        self, average: Packed | None, online: Packed, new: int, total: Array
    ) -> Packed | None:
        """`new` updates have led to `online`, of `total` in all."""
        if average is None:
            return None
        rate = jnp.minimum(new / (self.share * total), 1)
        return jax.tree.map(lambda old, now: old + rate * (now - old), average, online)
