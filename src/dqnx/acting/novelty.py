"""How new an action is: counts of visits to coarse cells of the observation (Tang et al. 2017)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped, UInt32

from dqnx.model.encoders import Encoder
from dqnx.model.model import Model, Stacks
from dqnx.model.network import Forward
from dqnx.model.scaling import TINY, Scaling

SLOT_BITS = 18
# Fractions are rounded so that all of them together make about this many cells.
CELLS = 4096
# A picture is cut into this many blocks each way, which keep one of this many shades.
BLOCKS, SHADES = 10, 8
# The network learns novelty at the size at which it learns values.
OUTPUT_SCALE = 10.0
_GOLDEN = np.uint32(0x9E3779B1)


class Visits(NamedTuple):
    counts: Float[Array, " slots"]


def no_visits() -> Visits:
    return Visits(jnp.zeros(1 << SLOT_BITS))


def slots_of(
    model: Model, scaling: Scaling, frames: Shaped[Array, "batch words"]
) -> Int[Array, "batch actions"]:
    """Where the visits to each action in each frame's cell are counted."""
    features, generator = model.features(scaling, frames), np.random.default_rng(0)
    code = jnp.zeros(len(frames), jnp.uint32)
    for encoder in model.encoders:
        cell = _cell(encoder, jnp.float32(features[encoder.field.name]), scaling)
        words = cell.reshape(len(frames), -1).view(jnp.uint32)
        salts = generator.integers(1 << 32, size=words.shape[1], dtype=np.uint32)
        code += _mixed(words ^ salts).sum(-1)
    actions = np.arange(model.layout.actions.count, dtype=np.uint32) * _GOLDEN
    return (_mixed(code[:, None] + actions) >> (32 - SLOT_BITS)).astype(jnp.int32)


def promise(
    model: Model, scaling: Scaling, visits: Visits, stacks: Stacks, forward: Forward
) -> Float[Array, "batch actions"]:
    """From 0 to 1: each action's own novelty, or the greater one that it leads to. The counts
    give the first, since no network knows about an action that was never tried."""
    assert forward.novelty is not None
    own = (1 + visits.counts[slots_of(model, scaling, stacks[:, -1])]) ** -0.5
    values, allowed = jnp.clip(forward.novelty / OUTPUT_SCALE, own, 1), model.allowed(stacks)
    return values if allowed is None else jnp.where(allowed, values, -jnp.inf)


def _cell(encoder: Encoder, features: Array, scaling: Scaling) -> Array:
    part = encoder.field.parts[0]
    if part.role == "image":
        batch, height, width, _ = features.shape
        down, across = max(height // BLOCKS, 1), max(width // BLOCKS, 1)
        rows, columns = height // down, width // across
        cut = features[:, : rows * down, : columns * across]
        means = cut.reshape(batch, rows, down, columns, -1).mean((2, 4))
        return jnp.ceil(means * (SHADES / part.peak))
    if part.role != "numbers":
        return features
    moments = scaling.inputs.get("numbers")
    spread = 1.0 if moments is None else jnp.sqrt(moments.variance) + TINY
    # A power of two, so that the cells seldom move while the statistics do.
    side = jnp.exp2(jnp.round(jnp.log2(4 * spread / CELLS ** (1 / features.shape[1]))))
    return jnp.where(features % 1 == 0, features, jnp.floor(features / side) * side)


def _mixed(words: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    for _ in range(2):
        words = (words ^ (words >> 16)) * _GOLDEN
    return words ^ (words >> 15)
