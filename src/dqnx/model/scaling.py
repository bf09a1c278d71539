"""Makes learning indifferent to the units of observations and rewards.

Nothing here is ever frozen, so a feature or a reward that first shows late is handled too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

INPUT_LIMIT = 10.0
TINY = 1e-18
UNIT_MEMORY = 50_000  # targets
SUPPORT_MARGIN = 0.25


class Moments(NamedTuple):
    seen: Float[Array, ""]
    mean: Array
    variance: Array  # one number for a whole image


class Scaling(NamedTuple):
    inputs: dict[str, Moments]
    unit: Float[Array, ""] | None  # reward units in one unit of output; 0 until a reward is seen
    returns: Float[Array, " 2"] | None  # the lowest and highest discounted sums seen
    # For numbers too fine for one float32: a typical value's terms, which are taken off first.
    origin: Float[Array, "size terms"] | None = None


def no_moments(shape: tuple[int, ...]) -> Moments:
    return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape if len(shape) == 1 else ()))


def observe(moments: Moments, batch: Array) -> Moments:
    """Chan's parallel update of a mean and a variance."""
    batch = batch.astype(jnp.float32)
    count = moments.seen + len(batch)
    share = len(batch) / count
    # Starting from a real value keeps a constant feature's variance at exactly 0.
    mean = jnp.where(moments.seen == 0, batch[0], moments.mean)
    gaps, even = (batch - mean).reshape(len(batch), -1), jnp.full(len(batch), 1 / len(batch))
    # As products, since XLA sums over a leading axis slowly.
    shift, power = (
        jnp.matmul(even, x, precision="highest").reshape(mean.shape) for x in (gaps, gaps**2)
    )
    added = jnp.maximum(power - share * jnp.square(shift), 0)
    added = added if moments.variance.ndim else added.mean()
    return Moments(count, mean + share * shift, moments.variance * (1 - share) + share * added)


def from_origin(scaling: Scaling, numbers: Array) -> Array:
    """Numbers [..., size, terms] as one float32 each. Large terms cancel before any are added."""
    return numbers[..., 0] if scaling.origin is None else (numbers - scaling.origin).sum(-1)


def inverse_spread(moments: Moments) -> Array:
    return (moments.variance + TINY**2) ** -0.5


def standardize(moments: Moments, x: Array) -> Array:
    return jnp.clip((x - moments.mean) * inverse_spread(moments), -INPUT_LIMIT, INPUT_LIMIT)


def unit_of(scaling: Scaling) -> Array:
    return jnp.ones(()) if scaling.unit is None else jnp.maximum(scaling.unit, TINY)


def follow_targets(unit: Array, targets: Array, size: float) -> Array:
    """PopArt's running root mean square (van Hasselt et al. 2016), without its shift. The
    targets come to about `size` units."""
    rate = jnp.where(unit > 0, min(len(targets) / UNIT_MEMORY, 1.0), 1.0)
    power = jnp.square(targets * (1 / size)).mean()
    return jnp.sqrt((1 - rate) * jnp.square(unit) + rate * power)


def follow_returns(
    returns: Array,
    running: Float[Array, " env"],
    rewards: Float[Array, "time env"],
    discounts: Float[Array, "time env"],
) -> tuple[Array, Array]:
    """Widens `returns` to cover each env's running discounted sum of rewards."""

    def add(total: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        return (total + step[0]) * step[1], total + step[0]

    running, totals = jax.lax.scan(add, running, (rewards, discounts))
    seen = jnp.concatenate([returns, totals.ravel(), rewards.ravel()])
    return jnp.stack([seen.min(), seen.max()]), running


def support_of(returns: Array) -> tuple[Array, Array]:
    low, high = returns
    margin = jnp.maximum(SUPPORT_MARGIN * (high - low), TINY)
    return low - margin, high + margin
