"""From stored frames to Q-values: scaling, network and head, as one pure function."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from dqnx.errors import InputError
from dqnx.learning.augment import Shift, shifted
from dqnx.model import scaling as scale
from dqnx.model.heads import head_of
from dqnx.model.network import Inputs, QNetwork, Shapes, TorsoMaker, tile_side
from dqnx.model.symbols import one_hot_of, planes_of
from dqnx.settings import Settings
from dqnx.spaces import Layout
from dqnx.xla.fusion import computed_once
from dqnx.xla.keys import INIT, stream_key
from dqnx.xla.packing import Packed, Packing
from dqnx.xla.runtime import prepare_jax, tuned_jit

Stacks = Shaped[Array, "batch stack words"]


class Policy(NamedTuple):
    """All the arrays that acting needs."""

    weights: Packed
    scaling: scale.Scaling
    clues: Array | None = None  # only while training; see `exploration.count_clues`


class Model:
    """All that is fixed about an agent. Get one from `model_of`, which reuses compiled code."""

    def __init__(self, layout: Layout, settings: Settings, make_torso: TorsoMaker | None):
        prepare_jax()
        if jax.config.values["jax_enable_x64"]:
            raise InputError("dqnx computes in 32 bits. Turn JAX's jax_enable_x64 off.")
        self.layout, self.settings, self.make_torso = layout, settings, make_torso
        self.head = head_of(settings)
        self.feature_shapes = _feature_shapes(layout)
        self.shapes = _input_shapes(self.feature_shapes, settings.frame_stack)
        # Beside a picture, a board is spared what is meant for pictures.
        spatial = {field.name: field.parts[0] for field in layout.fields if "image" in field.name}
        pictures = [name for name, part in spatial.items() if part.role == "image"]
        self.pictures = tuple(pictures or spatial)
        network = eqx.filter_eval_shape(lambda: self._new_network(stream_key(0, INIT, 0)))
        arrays, self._rest = eqx.partition(network, lambda x: isinstance(x, jax.ShapeDtypeStruct))
        if any(leaf.dtype != np.float32 for leaf in jax.tree.leaves(arrays)):
            raise InputError("Every array in network= must be float32, since all are trained.")
        self.packing = Packing(arrays)
        # The weights in the largest layer, or 0 if an image is among the inputs.
        self.largest_dense = max(leaf.size for leaf in self.packing.leaves)
        self.largest_dense *= list(self.shapes) == ["vector"]
        self.compiled_q = tuned_jit(self.q_values)
        self.compiled_distribution = tuned_jit(self.distribution)

    def __reduce__(self) -> tuple[Any, ...]:
        return model_of, (self.layout, self.settings, self.make_torso)

    def new_policy(self, key: Array) -> Policy:
        return Policy(self.pack(self._new_network(key)), self.new_scaling())

    def new_scaling(self) -> scale.Scaling:
        s, categorical = self.settings, self.settings.head == "categorical"
        inputs = {
            name: scale.no_moments(shape)
            for name, shape in self.feature_shapes.items()
            if s.scale_observations and name != "symbols"
        }
        numbers = self.layout.fields[0]
        fine = "numbers" in inputs and len(numbers.shape) > 1
        return scale.Scaling(
            inputs,
            unit=jnp.zeros(()) if s.scale_values and not categorical else None,
            returns=jnp.zeros(2) if categorical and s.v_min is None else None,
            origin=jnp.zeros(numbers.shape) if fine else None,
        )

    def pack(self, network: QNetwork) -> Packed:
        return self.packing.pack(eqx.filter(network, eqx.is_array))

    def network(self, weights: Packed) -> QNetwork:
        return eqx.combine(self.packing.unpack(weights), self._rest)

    def features(self, scaling: scale.Scaling, frames: Array) -> dict[str, Array]:
        """Each field of frames [..., words] but the mask, before it is scaled."""
        features = self.layout.decode(frames)
        for field in self.layout.fields:
            x = features[field.name]
            if field.name == "mask":
                del features["mask"]
            elif field.name == "numbers" and len(field.shape) > 1:
                features["numbers"] = scale.from_origin(scaling, x)
            elif field.name == "symbols":
                features["symbols"] = one_hot_of(self.layout)(x)
            elif field.parts[0].planes > 1:
                features[field.name] = planes_of(field.parts[0])(x, jnp)
        return features

    def inputs(self, scaling: scale.Scaling, stacks: Stacks, shift: Shift | None = None) -> Inputs:
        """What the torso sees. Stacked frames lie side by side, or as further channels."""
        features, inputs, vector = self.features(scaling, stacks), {}, []
        for field in self.layout.fields[: len(features)]:
            x, moments = features[field.name], scaling.inputs.get(field.name)
            if not field.parts[0].spatial:
                vector.append(x if moments is None else scale.standardize(moments, x))
                continue
            tile = 1 if self.make_torso else tile_side(self.settings.conv_arch, field.shape)
            if shift is not None and field.name in self.pictures:
                x, moments = shifted(x, moments, self.settings.max_shift, shift)
            peak = field.parts[0].peak if field.parts[0].planes == 1 else 1.0
            inputs[field.name] = _image_input(x, moments, peak, tile)
        if vector:
            inputs["vector"] = jnp.concatenate(vector, axis=-1).reshape(len(stacks), -1)
        return inputs

    def allowed(self, stacks: Stacks) -> Bool[Array, "batch actions"] | None:
        return self.layout.decode(stacks[:, -1])["mask"] != 0 if self.layout.masked else None

    def outputs(
        self, policy: Policy, stacks: Stacks, noise: Array | None = None
    ) -> tuple[Float[Array, "batch actions outputs"], Float[Array, "batch features"]]:
        inputs = self.inputs(policy.scaling, stacks)
        return self.network(policy.weights)(inputs, self.head.fractions(), noise)

    def masked_mean(self, outputs: Array, scaling: scale.Scaling, stacks: Stacks) -> Array:
        q, allowed = self.head.mean(outputs, scaling), self.allowed(stacks)
        return q if allowed is None else jnp.where(allowed, q, -jnp.inf)

    def q_values(
        self, policy: Policy, stacks: Stacks, noise: Array | None = None
    ) -> Float[Array, "batch actions"]:
        """In reward units; −inf for masked actions."""
        return self.masked_mean(self.outputs(policy, stacks, noise)[0], policy.scaling, stacks)

    def distribution(self, policy: Policy, stacks: Stacks) -> Array:
        """[batch, 2, actions, outputs]: returns, and their probabilities."""
        return jnp.stack(self.head.distribution(self.outputs(policy, stacks)[0], policy.scaling), 1)

    def as_stacks(self, stacks: bytes) -> np.ndarray:
        rows = np.frombuffer(stacks, self.layout.word)
        return rows.reshape(-1, self.settings.frame_stack, self.layout.words)

    def _new_network(self, key: Array) -> QNetwork:
        actions, outputs = self.layout.actions.count, self.head.outputs
        return QNetwork(
            self.shapes, self.pictures, actions, outputs, self.settings, self.make_torso, key
        )


def model_of(layout: Layout, settings: Settings, make_torso: TorsoMaker | None) -> Model:
    # A user's code may have changed since it was last traced, so nothing of it is kept.
    make = _cached_model if make_torso is None else Model
    return make(layout, settings.for_compiling(), make_torso)


_cached_model = functools.lru_cache(maxsize=16)(Model)


def _feature_shapes(layout: Layout) -> Shapes:
    shapes: Shapes = {}
    for field in layout.fields:
        if field.name == "numbers":
            shapes["numbers"] = field.shape[:1]
        elif field.name == "symbols":
            shapes["symbols"] = one_hot_of(layout).value.shape
        elif field.name != "mask":
            height, width, channels = field.shape
            shapes[field.name] = (height, width, channels * field.parts[0].planes)
    return shapes


def _input_shapes(features: Shapes, stack: int) -> Shapes:
    shapes: Shapes = {
        name: (*shape[:2], shape[2] * stack) for name, shape in features.items() if len(shape) > 1
    }
    width = sum(shape[0] for shape in features.values() if len(shape) == 1)
    return shapes | ({"vector": (width * stack,)} if width else {})


def _image_input(stack: Array, moments: scale.Moments | None, peak: float, tile: int) -> Array:
    """Computed tile by tile: XLA cancels the last reordering against the first convolution's."""
    batch, frames, height, width, channels = stack.shape
    grid = (height // tile, width // tile)

    def tiled(x: Array) -> Array:
        x = x.reshape(len(x), frames, grid[0], tile, grid[1], tile, channels)
        x = x.transpose(0, 2, 4, 3, 5, 1, 6).reshape(len(x), *grid, -1)
        # Bytes are cheaper to reorder than floats; the barrier keeps the two steps in that order.
        return jax.lax.optimization_barrier(x)

    def scaled(stack: Array, moments: scale.Moments | None) -> Array:
        if moments is None:
            return tiled(stack) / peak
        mean = tiled(jnp.broadcast_to(moments.mean, (1, *stack.shape[1:])))
        return scale.standardize(moments._replace(mean=mean), tiled(stack))

    # Fused with reading replay and with making patches, this would be ten times slower.
    x = computed_once(scaled, stack, moments)
    return x.reshape(batch, *grid, tile, tile, -1).swapaxes(2, 3).reshape(batch, height, width, -1)
