"""Keeps wild readings out of the running statistics.

One reading of 1e9 would shrink all others of its feature to nothing, for good. So each feature
counts how far its readings lie from a typical one, in powers of 4, and the statistics skip those
that lie far beyond nearly all others. The network still sees them, clipped.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dqnx.model.scaling import Moments

BINS, LOWEST_EXPONENT = 64, -66  # of 2
# A reading is wild if it lies this many times as far out as this share of the readings do.
WILD_FACTOR, USUAL_SHARE = 64, 0.88
MEDIAN_ROWS = 64


class Distances(NamedTuple):
    begun: Bool[Array, ""]
    centre: Float[Array, " size"]
    counts: Float[Array, "size bins"]  # without exact hits, so that a rare flag is never wild


def no_distances(size: int) -> Distances:
    return Distances(jnp.zeros((), bool), jnp.zeros(size), jnp.zeros((size, BINS)))


def median_rows(batch: Float[Array, "batch size"]) -> Int[Array, " size"]:
    """For each feature, a row that holds a middling value."""
    rows = batch[:MEDIAN_ROWS]
    return jnp.argsort(rows, axis=0)[len(rows) // 2]


def screen(
    distances: Distances, moments: Moments, batch: Float[Array, "batch size"]
) -> tuple[Distances, Moments, Float[Array, "batch size"]]:
    """Gives the batch with the mean in place of wild readings, and the moments without any that
    came too early to be known as such."""
    distances = jax.lax.cond(distances.begun, lambda: distances, lambda: _begin(moments, batch))
    centre, away = distances.centre, jnp.abs(batch - distances.centre)
    counts = distances.counts.at[jnp.arange(len(centre)), _bin(away)].add(jnp.float32(away > 0))
    within = jnp.matmul(counts, np.triu(np.ones((BINS, BINS), np.float32)), precision="highest")
    total = within[:, -1]
    usual_bin = (within < USUAL_SHARE * total[:, None]).sum(-1)
    usual = jnp.exp2(2.0 * (usual_bin + 1) + LOWEST_EXPONENT)
    limit = jnp.where(total > 0, WILD_FACTOR * usual, jnp.inf)

    blinded = jnp.sqrt(moments.variance) > limit
    mean = jnp.where(blinded | (moments.seen == 0), centre, moments.mean)
    variance = jnp.where(blinded, jnp.square(usual / 2), moments.variance)
    moments = moments._replace(mean=mean, variance=variance)
    return distances._replace(counts=counts), moments, jnp.where(away > limit, mean, batch)


def _begin(moments: Moments, batch: Array) -> Distances:
    """An agent that has learned before stands by the spread that it has seen."""
    median = batch[median_rows(batch), jnp.arange(batch.shape[1])]
    spread = jnp.sqrt(moments.variance)
    counts = jax.nn.one_hot(_bin(spread), BINS) * jnp.where(spread > 0, moments.seen, 0)[:, None]
    return Distances(jnp.ones((), bool), jnp.where(moments.seen > 0, moments.mean, median), counts)


def _bin(distance: Array) -> Array:
    exponent = (distance.view(jnp.int32) >> 23) - 127
    return jnp.clip((exponent - LOWEST_EXPONENT) // 2, 0, BINS - 1)
