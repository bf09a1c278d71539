"""A convolution that stays fast inside a compiled loop on a CPU.

There, XLA's own gradient of a convolution is ten times slower than outside. So the forward pass
and the weight gradient are matrix products over gathered patches, and the input gradient is a
plain forward convolution.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from dqnx.xla.fusion import computed_once, on_cpu

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "side side inputs outputs"]

# XLA's own convolution is the quicker one for wide layers whose patches outgrow the cache.
CACHED_NUMBERS, WIDE_OUTPUTS = 1_200_000, 32


def convolve(images: Images, kernel: Kernel, stride: int) -> Images:
    """Pads the far edges with zeros where the stride would leave pixels unseen."""
    edges = [(0, far_padding(side, len(kernel), stride)) for side in images.shape[1:3]]
    images = jnp.pad(images, [(0, 0), *edges, (0, 0)])
    if on_cpu():
        return by_patches(images, kernel, stride)
    return by_lax(images, kernel, stride)


def far_padding(side: int, kernel: int, stride: int) -> int:
    return (kernel - side) % stride


def output_side(side: int, kernel: int, stride: int) -> int:
    return (side + far_padding(side, kernel, stride) - kernel) // stride + 1


def by_lax(images: Images, kernel: Kernel, stride: int) -> Images:
    return lax.conv_general_dilated(
        images, kernel, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def by_patches(images: Images, kernel: Kernel, stride: int) -> Images:
    """This body runs only where no gradient is wanted, and so no patches need be kept."""
    side, _, _, outputs = kernel.shape
    gathered = images.size * (side / stride) ** 2
    if side > stride and gathered > CACHED_NUMBERS and outputs >= WIDE_OUTPUTS:
        return by_lax(images, kernel, stride)
    return _forward(images, kernel, stride)[0]


def _forward(images: Images, kernel: Kernel, stride: int) -> tuple[Images, tuple[Array, Kernel]]:
    side = len(kernel)
    rows, columns = (output_side(length, side, stride) for length in images.shape[1:3])
    if side == stride:  # Patches that do not overlap only reorder the image.
        patches = images.reshape(len(images), rows, side, columns, side, -1).swapaxes(2, 3)
    else:  # Fused with the gather, each patch would do its own padding and ReLU.
        patches = computed_once(lambda x: _gather(x, rows, columns, side, stride), images)
    patches = patches.reshape(len(images) * rows * columns, -1)
    outputs = patches @ kernel.reshape(-1, kernel.shape[-1])
    return outputs.reshape(len(images), rows, columns, -1), (patches, kernel)


def _gather(images: Images, rows: int, columns: int, side: int, stride: int) -> Array:
    """One row of a patch is contiguous in memory, so each is gathered whole."""
    batch, height, width, channels = images.shape
    row, column, line = np.indices((rows, columns, side), np.int32)
    within = ((row * stride + line) * width + column * stride).ravel() * channels
    starts = within + jnp.arange(batch)[:, None] * (height * width * channels)
    return lax.gather(
        images.ravel(),
        starts.reshape(-1, 1),
        lax.GatherDimensionNumbers((1,), (), (0,)),
        (side * channels,),
        mode="promise_in_bounds",
    ).reshape(batch * rows * columns, -1)


def _backward(stride: int, saved: tuple[Array, Kernel], gradient: Images) -> tuple[Images, Kernel]:
    patches, kernel = saved
    side, _, inputs, outputs = kernel.shape
    batch, rows, columns, _ = gradient.shape
    # The barriers stop XLA from folding the transposes into a much slower product.
    transposed = lax.optimization_barrier(gradient.reshape(-1, outputs).T)
    kernel_gradient = lax.optimization_barrier(transposed @ patches).T.reshape(kernel.shape)

    # Each stride × stride block of pixels becomes the channels of one stride-1 convolution.
    reach = -(-side // stride)
    spare = (0, reach * stride - side)
    blocks = jnp.pad(kernel, (spare, spare, (0, 0), (0, 0)))
    blocks = blocks.reshape(reach, stride, reach, stride, inputs, outputs)[::-1, :, ::-1]
    blocks = blocks.transpose(0, 2, 5, 1, 3, 4).reshape(reach, reach, outputs, -1)
    margin = (reach - 1, reach - 1)
    spread = by_lax(jnp.pad(gradient, ((0, 0), margin, margin, (0, 0))), blocks, 1)
    high, wide = spread.shape[1:3]
    spread = spread.reshape(batch, high, wide, stride, stride, inputs).transpose(0, 1, 3, 2, 4, 5)
    spread = spread.reshape(batch, high * stride, wide * stride, inputs)
    height, width = ((count - 1) * stride + side for count in (rows, columns))
    return spread[:, :height, :width], kernel_gradient


by_patches.defvjp(_forward, _backward)
