"""How a gradient moves the weights."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from dqnx.settings.schedule import Ramp
from dqnx.xla.dials import Dial, is_on
from dqnx.xla.packing import Packed


@dataclasses.dataclass(frozen=True)
class Optimizer:
    name: str
    learning_rate: Dial[float]
    decay: Dial[Ramp]  # the share of that rate
    adam_epsilon: Dial[float]
    max_grad_norm: Dial[float]

    def rate_at(self, step: Array) -> Array:
        return self.learning_rate * self.decay.at(step)

    def first(self, weights: Packed) -> optax.OptState:
        return self._direction().init(weights)

    def step(
        self, weights: Packed, state: optax.OptState, gradient: Packed, rate: Array
    ) -> tuple[Packed, optax.OptState]:
        direction, state = self._direction().update(gradient, state)
        return jax.tree.map(lambda w, d: w - rate * d, weights, direction), state

    def _direction(self) -> optax.GradientTransformation:
        """Checkpoints name its state by its place in this chain."""
        scale = {
            "sgd": optax.identity(),
            "adam": optax.scale_by_adam(eps=self.adam_epsilon),
            # Mnih et al. add 0.01 to the variance of a gradient that is summed over 32 samples.
            "rmsprop": optax.scale_by_stddev(decay=0.95, eps=0.01 / 32**2),
        }[self.name]
        clip = optax.stateless(self._clipped) if is_on(self.max_grad_norm) else optax.identity()
        return optax.chain(clip, scale)

    def _clipped(self, gradient: Packed, _: object) -> Packed:
        # Optax's own clip divides every entry, in a pass of its own.
        norm = jnp.sqrt(sum(map(_squared_length, gradient)))
        factor = self.max_grad_norm / jnp.maximum(norm, self.max_grad_norm)
        return tuple(part * factor for part in gradient)


def _squared_length(array: Array) -> Array:
    # XLA stores all the squares before it sums them, so a large array is folded first.
    folds = math.gcd(array.size, 16) if array.size > 1_000_000 else 1
    return jnp.sum(sum(jnp.square(piece) for piece in jnp.split(array.ravel(), folds)))
