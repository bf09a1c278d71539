"""The Q-network: a torso that gives features, and an output layer with a row for each action."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dqnx.errors import InputError
from dqnx.model.bins import has_bins, smoothed
from dqnx.model.layers import (
    Conv,
    Dense,
    Flatten,
    Layer,
    LeakyReLU,
    LineMaxima,
    ReLU,
    RMSNorm,
    draw_weights,
)
from dqnx.model.memory import Carry, Memory, Recall
from dqnx.settings.architecture import Architecture
from dqnx.spaces import Actions
from dqnx.xla.convolution import output_side

# By name: "vector" [features], and "image0", "image1", ... [height, width, channels].
Inputs = dict[str, Array]
Shapes = dict[str, tuple[int, ...]]
# Takes the input's shape and a key, and gives a module from one input to its features.
TorsoMaker = Callable[[Any, Array], Any]

VECTOR = "vector"
COSINES = 64
# Up to this many rows learn faster without `levelling`, and have not been seen to need it.
FEW_ROWS = 8


class Forward(NamedTuple):
    outputs: Float[Array, "batch actions outputs"]
    features: Float[Array, "batch features"]
    carry: Carry | None  # after this step, with memory
    novelty: Float[Array, "batch actions"] | None  # that each action leads to


@final
class Torso(eqx.Module):
    """Convolutions for each image, then dense layers over all inputs side by side."""

    branches: dict[str, tuple[Layer, ...]]
    layers: tuple[Layer, ...]

    def __init__(self, shapes: Shapes, pictures: tuple[str, ...], s: Architecture, key: Array):
        keys = (jax.random.fold_in(key, index) for index in range(1 << 16))
        self.branches, width = {}, 0
        for name, shape in shapes.items():
            branch: tuple[Layer, ...] = ()
            if name != VECTOR:
                branch, shape = _convolutions(shape, name in pictures, s, keys)
            self.branches[name] = branch
            width += math.prod(shape)
        layers: list[Layer] = []
        for units in s.net_arch:
            layers.append(Dense.new(width, units, s.init_range, s.noisy, next(keys)))
            layers += [RMSNorm(), LeakyReLU()] if s.normalize else [ReLU()]
            width = units
        self.layers = tuple(layers)

    @property
    def all_layers(self) -> tuple[Any, ...]:
        return (*(layer for branch in self.branches.values() for layer in branch), *self.layers)

    def __call__(self, inputs: Inputs, key: Array | None = None) -> Float[Array, "batch features"]:
        branches = [_apply(self.branches[name], inputs[name], None) for name in sorted(inputs)]
        return _apply(self.layers, jnp.concatenate(branches, axis=-1), key)


@final
class UserTorso(eqx.Module):
    """A user's module, which takes one input: a bare array if there is only one."""

    module: Any

    @property
    def all_layers(self) -> tuple[Any, ...]:
        return (self,)

    def __call__(self, inputs: Inputs, key: Array | None = None) -> Float[Array, "batch features"]:
        features = jax.vmap(self.module)(_bare(inputs))
        return features.reshape(len(features), -1)


@final
class TorsoOfEachKind(eqx.Module):
    """For a game whose seats have different spaces. Only the player's own kind gives features, so
    each kind also has weights of its own in the layer that follows."""

    torsos: tuple[Torso | UserTorso, ...]
    kinds: tuple[int, ...] = eqx.field(static=True)  # of the seats

    @property
    def all_layers(self) -> tuple[Any, ...]:
        return (self,)

    @property
    def kind_of_player(self) -> Float[np.ndarray, "players kinds"]:
        """The vector ends with the player, one-hot. Its last value is for a player with no name."""
        return np.equal.outer([*self.kinds, -1], range(len(self.torsos))).astype(np.float32)

    def __call__(self, inputs: Inputs, key: Array | None = None) -> Float[Array, "batch features"]:
        own = inputs[VECTOR][:, -len(self.kind_of_player) :] @ self.kind_of_player
        each = [own[:, kind, None] * torso(inputs, key) for kind, torso in enumerate(self.torsos)]
        return jnp.concatenate(each, -1)


@final
class QNetwork(eqx.Module):
    torso: Torso | UserTorso | TorsoOfEachKind
    embedding: Dense | None  # of quantile fractions, for the implicit head
    output: Dense
    # Checkpoints pack the arrays in this order, so what came later follows.
    memory: Memory | None
    novelty: Dense | None
    actions: int = eqx.field(static=True)
    dueling: bool = eqx.field(static=True)
    bins: tuple[Actions, float] | None = eqx.field(static=True)  # and the weight of their orders
    levelled: Actions | None = eqx.field(static=True)  # if each row's best is the state's value

    def __init__(
        self,
        shapes: Shapes,
        pictures: tuple[str, ...],
        choices: Actions,
        kinds: tuple[int, ...],
        per_action: int,
        s: Architecture,
        make_torso: TorsoMaker | None,
        key: Array,
    ):
        actions = choices.count
        self.bins = (choices, s.bin_detail) if s.bin_detail and has_bins(choices) else None
        levels = choices.rows > FEW_ROWS and s.dueling and s.head != "categorical"
        self.levelled = choices if levels else None
        torso_key, embedding_key, output_key = jax.random.split(key, 3)
        example = {name: jax.ShapeDtypeStruct((1, *shape), "f4") for name, shape in shapes.items()}

        def new_torso(key: Array) -> Torso | UserTorso:
            if make_torso is None:
                return Torso(shapes, pictures, s, key)
            return UserTorso(make_torso(_bare(shapes), key))

        try:
            if any(kinds):
                keys = jax.random.split(torso_key, max(kinds) + 1)
                self.torso = TorsoOfEachKind(tuple(map(new_torso, keys)), kinds)
            else:
                self.torso = new_torso(torso_key)
            width = jax.eval_shape(lambda inputs: self.torso(inputs), example).shape[-1]
        except (TypeError, ValueError) as error:
            raise InputError(
                f"network(shape, key) must give a module that maps one input of shape "
                f"{_bare(shapes)} to features. It raised: {error}"
            ) from error
        self.memory = self.novelty = None
        if s.memory:
            memory_key = jax.random.fold_in(output_key, 1)
            self.memory = Memory(width, actions, s.memory_units, s.memory_width, memory_key)
            width = s.memory_width
        if s.novelty:
            self.novelty = Dense.new(width, actions, 0, False, jax.random.fold_in(output_key, 2))
        implicit = s.head == "implicit"
        self.embedding = Dense.new(COSINES, width, 0, False, embedding_key) if implicit else None
        outputs = (actions + s.dueling) * per_action
        self.output = Dense.new(width, outputs, s.init_range, s.noisy, output_key)
        self.actions, self.dueling = actions, s.dueling

    def __call__(
        self,
        inputs: Inputs,
        fractions: Array | None = None,
        key: Array | None = None,
        recall: Recall | None = None,
    ) -> Forward:
        """Without a key, noisy layers use their means."""
        features, carry = self.torso(inputs, key), None
        if self.memory is not None:
            assert recall is not None
            features, carry = self.memory(features, recall)
        if self.embedding is None:
            outputs = self.applied_output(key)(features)
            outputs = outputs.reshape(len(outputs), self.actions + self.dueling, -1)
        else:
            assert fractions is not None
            # A batch shares its fractions, so a large one is better served by folding their
            # embedding into the weight. einsum picks the order.
            weight, bias = self.applied_output(key).drawn(None)
            outputs = jnp.einsum("bf,qf,fa->baq", features, self.embed(fractions), weight)
            outputs += bias[:, None]
        if self.dueling:  # Wang et al. 2016
            value, advantages = outputs[:, :1], outputs[:, 1:]
            outputs = value + advantages - advantages.mean(1, keepdims=True)
        if self.levelled:
            outputs += levelling(self.levelled, outputs.mean(-1), jnp)[..., None]
        return Forward(outputs, features, carry, self.novelty and self.novelty(features))

    def applied_output(self, key: Array | None = None) -> Dense:
        """The output layer as plain weights."""
        return Dense(*map(self.across_bins, self.output.drawn(key)))

    def across_bins(self, weights: Any) -> Any:
        if self.bins is None:
            return weights
        xp = np if isinstance(weights, np.ndarray) else jnp
        by_action = weights.reshape(*weights.shape[:-1], self.actions + self.dueling, -1)
        value, advantages = xp.split(by_action, [int(self.dueling)], -2)
        return xp.concatenate([value, smoothed(advantages, *self.bins)], -2).reshape(weights.shape)

    def embed(self, fractions: Float[Array, " quantiles"]) -> Float[Array, "quantiles features"]:
        """Dabney et al. 2018, equation 4."""
        assert self.embedding is not None
        cosines = jnp.cos(jnp.pi * fractions[:, None] * jnp.arange(COSINES))
        return jax.nn.relu(self.embedding(cosines))

    def scale_outputs(self, factor: Array) -> "QNetwork":
        scaled = (self.output.weight * factor, self.output.bias * factor)
        return eqx.tree_at(lambda net: (net.output.weight, net.output.bias), self, scaled)


def levelling(actions: Actions, q: Any, xp: Any) -> Any:
    """What to add to dueling values, so that each row's best is the state's value.

    With many rows, no step has the best choice in all. If their sum could add to the value, it
    would be learned from part of it and bootstrapped whole, and so grow without end.
    """
    shifts = q.mean(-1, keepdims=True) - actions.as_rows(q, xp=xp).max(-1)
    return actions.as_flat(xp.broadcast_to(shifts[..., None], (len(q), *actions.row_entries.shape)))


def _convolutions(
    shape: tuple[int, ...], is_picture: bool, s: Architecture, keys: Iterator[Array]
) -> tuple[tuple[Layer, ...], tuple[int, ...]]:
    """The layers for one image, and the shape of what they leave."""
    layers: list[Layer] = []
    for channels, side, stride in fit_convolutions(s.conv_arch, min(shape[:2])):
        kernel = (side, side, shape[2], channels)
        init_range = s.init_range or s.conv_init * math.prod(kernel[:-1]) ** -0.5
        weights = draw_weights(kernel, init_range, next(keys))
        sees_frames = is_picture and not layers
        frames, still_weight = (s.frame_stack, s.still_weight) if sees_frames else (1, 1.0)
        layers += Conv(*weights, stride, frames, still_weight), ReLU()
        shape = (*(output_side(length, side, stride) for length in shape[:2]), channels)
    if s.pool_lines and is_picture:
        return (*layers, LineMaxima()), (shape[0] + shape[1], shape[2])
    return (*layers, Flatten()), shape


def fit_convolutions(
    layers: tuple[tuple[int, int, int], ...], side: int
) -> tuple[tuple[int, int, int], ...]:
    """For an image too small for `layers`: halves the first stride, then drops the last layers."""
    left = side
    for _, kernel, stride in layers:
        if kernel > left:
            channels, kernel, stride = layers[0]
            if stride == 1:
                return fit_convolutions(layers[:-1], side)
            return fit_convolutions(
                ((channels, max(kernel // 2, 2), stride // 2), *layers[1:]), side
            )
        left = output_side(left, kernel, stride)
    return layers


def tile_side(layers: tuple[tuple[int, int, int], ...], shape: tuple[int, ...]) -> int:
    """The first convolution's side if it cuts the image into whole tiles, or else 1."""
    fitted = fit_convolutions(layers, min(shape[:2]))
    if not fitted:
        return 1
    _, side, stride = fitted[0]
    return side if side == stride and shape[0] % side == shape[1] % side == 0 else 1


def _apply(layers: tuple[Layer, ...], x: Array, key: Array | None) -> Array:
    for index, layer in enumerate(layers):
        x = layer(x, None if key is None else jax.random.fold_in(key, index))
    return x


def _bare(by_name: dict[str, Any]) -> Any:
    return next(iter(by_name.values())) if len(by_name) == 1 else by_name
