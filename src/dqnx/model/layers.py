"""The layers of the built-in networks. Each takes a batch, and a key if noise is wanted."""

import abc
import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dqnx.xla.convolution import convolve
from dqnx.xla.fusion import computed_once, on_cpu


class Layer(eqx.Module):
    @abc.abstractmethod
    def __call__(self, x: Array, key: Array | None = None) -> Array: ...


def draw_weights(shape: tuple[int, ...], init_range: float, key: Array) -> tuple[Array, Array]:
    """Weights [*inputs, outputs] and biases [outputs]."""
    inputs = math.prod(shape[:-1])
    bound = init_range or inputs**-0.5
    drawn = jax.random.uniform(key, (inputs + 1, shape[-1]), minval=-bound, maxval=bound)
    return drawn[:-1].reshape(shape), jnp.zeros(shape[-1]) if init_range else drawn[-1]


@jax.custom_vjp
def _product(x: Array, weight: Array) -> Array:
    return x @ weight


def _product_gradients(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """Transposes only small arrays, where autodiff would transpose the large ones."""
    (x, weight), barrier = saved, jax.lax.optimization_barrier
    if 2 * weight.shape[1] < len(x):
        return gradient @ barrier(weight.T), barrier(barrier(gradient.T) @ x).T
    return barrier(weight @ barrier(gradient.T)).T, x.T @ gradient


_product.defvjp(lambda x, weight: (x @ weight, (x, weight)), _product_gradients)


@final
class Dense(Layer):
    """With spreads, it is the factorized noisy layer of Fortunato et al. 2018."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]
    weight_spread: Float[Array, "inputs outputs"] | None = None
    bias_spread: Float[Array, " outputs"] | None = None

    @classmethod
    def new(cls, inputs: int, outputs: int, init_range: float, noisy: bool, key: Array) -> "Dense":
        weights = draw_weights((inputs, outputs), init_range, key)
        spreads = [jnp.full_like(array, 0.5 * inputs**-0.5) for array in weights if noisy]
        return cls(*weights, *spreads)

    def drawn(self, key: Array | None) -> tuple[Array, Array]:
        """The weight and the bias, with noise if there is a key."""
        if key is None or self.weight_spread is None or self.bias_spread is None:
            return self.weight, self.bias

        def draw(key: Array) -> Array:
            normal = jax.random.normal(key, (sum(self.weight.shape),))
            return jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))

        # Else XLA draws the noise again for each weight.
        into, out = jnp.split(computed_once(draw, key), [len(self.weight)])
        weight = self.weight + self.weight_spread * into[:, None] * out
        return weight, self.bias + self.bias_spread * out

    def __call__(self, x: Array, key: Array | None = None) -> Array:
        weight, bias = self.drawn(key)
        return (_product(x, weight) if on_cpu() else x @ weight) + bias


@final
class Conv(Layer):
    kernel: Float[Array, "side side inputs outputs"]
    bias: Float[Array, " outputs"]
    stride: int = eqx.field(static=True)
    # For a layer that sees stacked frames: their number, and the weight of what they share.
    frames: int = eqx.field(static=True, default=1)
    still_weight: float = eqx.field(static=True, default=1.0)

    @property
    def applied_kernel(self) -> Array:
        """Fading the frames' mean is linear, so it is done to the kernel and not to each image."""
        if self.frames == 1 or self.still_weight == 1:
            return self.kernel
        by_frame = self.kernel.reshape(*self.kernel.shape[:2], self.frames, -1)
        faded = by_frame - (1 - self.still_weight) * by_frame.mean(2, keepdims=True)
        return faded.reshape(self.kernel.shape)

    def __call__(self, x: Array, key: Array | None = None) -> Array:
        return convolve(x, self.applied_kernel, self.stride) + self.bias


@final
class RMSNorm(Layer):
    epsilon = 1e-6

    def __call__(self, x: Array, key: Array | None = None) -> Array:
        return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.epsilon)


@final
class LeakyReLU(Layer):
    """Follows normalization. Rewards of 0 push all units down, and with a plain ReLU a state
    that first pays later can be left with no unit that is on, and so with no gradient."""

    slope = 0.01

    def __call__(self, x: Array, key: Array | None = None) -> Array:
        return jax.nn.leaky_relu(x, self.slope)


@final
class ReLU(Layer):
    def __call__(self, x: Array, key: Array | None = None) -> Array:
        return jax.nn.relu(x)


@final
class LineMaxima(Layer):
    """Each channel's maximum along each row, then along each column.

    That still says where a thing is, but what is learned at one place serves its whole line.
    """

    def __call__(self, x: Array, key: Array | None = None) -> Array:
        return jnp.concatenate([_maximum(x, 2), _maximum(x, 1)], axis=1).reshape(len(x), -1)


def _maximum(x: Array, axis: int) -> Array:
    if on_cpu():
        return x.max(axis)
    # The gradient of `max` looks for entries that equal it, and a GPU's rounding may leave none.
    return jnp.take_along_axis(x, x.argmax(axis, keepdims=True), axis).squeeze(axis)


@final
class Flatten(Layer):
    def __call__(self, x: Array, key: Array | None = None) -> Array:
        return x.reshape(len(x), -1)
