"""From stored frames to Q-values: encoders, network and head, as one pure function."""

import collections
import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from dqnx.errors import InputError
from dqnx.model import scaling as scale
from dqnx.model.encoders import Augment, encoders_of
from dqnx.model.heads import head_of
from dqnx.model.memory import Carry, Recall, Tail
from dqnx.model.network import VECTOR, Forward, Inputs, QNetwork, Shapes, TorsoMaker
from dqnx.settings import Settings
from dqnx.settings.architecture import Architecture
from dqnx.spaces import Layout
from dqnx.xla.keys import INIT, stream_key
from dqnx.xla.packing import Packed, Packing
from dqnx.xla.programs import Program
from dqnx.xla.runtime import prepare_jax

Stacks = Shaped[Array, "batch stack words"]


class Policy(NamedTuple):
    """All the arrays of an agent."""

    weights: Packed
    scaling: scale.Scaling


class Model:
    """All that is fixed about an agent. Get one from `model_of`, which reuses compiled code."""

    def __init__(self, layout: Layout, architecture: Architecture, make_torso: TorsoMaker | None):
        prepare_jax()
        if jax.config.values["jax_enable_x64"]:
            raise InputError("dqnx computes in 32 bits. Turn JAX's jax_enable_x64 off.")
        self.layout, self.architecture, self.make_torso = layout, architecture, make_torso
        self.frame_stack = architecture.frame_stack
        self.tail = None
        if architecture.memory:
            self.tail = Tail(layout.actions, architecture.memory_units, layout.word)
        # Of a stored frame, with its tail.
        self.frame_bytes = layout.nbytes + (self.tail.nbytes if self.tail else 0)
        self.words = self.frame_bytes // layout.word.itemsize
        self.head = head_of(architecture)
        self.encoders = encoders_of(layout, architecture, own_torso=make_torso is not None)
        self.shapes = self._input_shapes()
        # The network with only the shapes of its arrays.
        self.outline = eqx.filter_eval_shape(lambda: self._new_network(stream_key(0, INIT, 0)))
        arrays, self._rest = eqx.partition(
            self.outline, lambda x: isinstance(x, jax.ShapeDtypeStruct)
        )
        if any(leaf.dtype != np.float32 for leaf in jax.tree.leaves(arrays)):
            raise InputError("Every array in network= must be float32, since all are trained.")
        self.packing = Packing(arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return _model_of, (self.layout, self.architecture, self.make_torso)

    @functools.cached_property
    def compiled_q(self) -> Program:
        return Program(Model.q_and_carry, self)

    @functools.cached_property
    def compiled_distribution(self) -> Program:
        return Program(Model.distribution, self)

    @property
    def convolves(self) -> bool:
        return list(self.shapes) != [VECTOR]

    @property
    def largest_layer(self) -> int:
        return max(leaf.size for leaf in self.packing.leaves)

    @property
    def draws_at_random(self) -> bool:
        """Whether a pass that learns needs a key."""
        return self.architecture.noisy or self.outline.embedding is not None

    def new_policy(self, key: Array) -> Policy:
        return Policy(self.pack(self._new_network(key)), self.new_scaling())

    def new_scaling(self) -> scale.Scaling:
        standardized = self.architecture.scale_observations
        fields = [(each.field, each.shape) for each in self.encoders if each.has_moments]
        inputs = {field.name: scale.no_moments(shape) for field, shape in fields if standardized}
        numbers = self.layout.fields[0]
        in_terms = "numbers" in inputs and len(numbers.shape) > 1
        follows_values = self.architecture.scale_values and self.head.learns_in_units
        return scale.Scaling(
            inputs,
            unit=jnp.zeros(()) if follows_values else None,
            returns=jnp.zeros(2) if self.head.follows_returns else None,
            origin=jnp.zeros(numbers.shape) if in_terms else None,
        )

    def pack(self, network: QNetwork) -> Packed:
        return self.packing.pack(eqx.filter(network, eqx.is_array))

    def network(self, weights: Packed) -> QNetwork:
        return eqx.combine(self.packing.unpack(weights), self._rest)

    def features(self, scaling: scale.Scaling, frames: Array) -> dict[str, Array]:
        """Each encoder's, for frames [..., words]."""
        stored = self.layout.decode(frames)
        return {e.field.name: e.features(stored[e.field.name], scaling) for e in self.encoders}

    def inputs(
        self, scaling: scale.Scaling, stacks: Stacks, augment: Augment | None = None
    ) -> Inputs:
        """What the torso sees."""
        features, pieces = self.features(scaling, stacks), collections.defaultdict(list)
        for encoder in self.encoders:
            name = encoder.field.name
            scaled = encoder.scaled(features[name], scaling.inputs.get(name), augment)
            pieces[encoder.feeds].append(scaled)
        return {
            name: jnp.concatenate(pieces[name], axis=-1).reshape(len(stacks), *shape)
            for name, shape in self.shapes.items()
        }

    def allowed(self, stacks: Stacks) -> Bool[Array, "batch actions"] | None:
        return self.layout.decode(stacks[:, -1])["mask"] != 0 if self.layout.masked else None

    def recall(
        self, stacks: Stacks, first: Array | None = None, carry: Carry | None = None
    ) -> Recall | None:
        """`carry` takes the place of the one that the frames hold."""
        if self.tail is None:
            return None
        stored = self.tail.recall(stacks[:, -1])
        return Recall(stored.last_action, stored.carry if carry is None else carry, first)

    def forward(
        self,
        policy: Policy,
        stacks: Stacks,
        noise: Array | None = None,
        first: Bool[Array, "sequence time"] | None = None,
        carry: Carry | None = None,
    ) -> Forward:
        inputs, recall = self.inputs(policy.scaling, stacks), self.recall(stacks, first, carry)
        return self.network(policy.weights)(inputs, self.head.fractions(), noise, recall)

    def masked_mean(self, outputs: Array, scaling: scale.Scaling, stacks: Stacks) -> Array:
        q, allowed = self.head.mean(outputs, scaling), self.allowed(stacks)
        return q if allowed is None else jnp.where(allowed, q, -jnp.inf)

    def q_values(
        self, policy: Policy, stacks: Stacks, noise: Array | None = None
    ) -> Float[Array, "batch actions"]:
        """In reward units; −inf for masked actions."""
        return self.masked_mean(self.forward(policy, stacks, noise)[0], policy.scaling, stacks)

    def q_and_carry(self, policy: Policy, stacks: Stacks) -> Float[Array, "batch columns"]:
        """Side by side, since each array costs microseconds to leave JAX."""
        forward = self.forward(policy, stacks)
        q = self.masked_mean(forward.outputs, policy.scaling, stacks)
        return q if forward.carry is None else jnp.concatenate([q, forward.carry], -1)

    def distribution(self, policy: Policy, stacks: Stacks) -> Array:
        """[batch, 2, actions, outputs]: returns, and their probabilities."""
        return jnp.stack(self.head.distribution(self.forward(policy, stacks)[0], policy.scaling), 1)

    def as_stacks(self, stacks: bytes) -> np.ndarray:
        rows = np.frombuffer(stacks, self.layout.word)
        return rows.reshape(-1, self.frame_stack, self.words)

    def _input_shapes(self) -> Shapes:
        """Frames, and the encoders that share an input, lie side by side on its last axis."""
        shapes: Shapes = {}
        # The layers draw their first weights in this order, with the vector last.
        for encoder in sorted(self.encoders, key=lambda each: each.feeds == VECTOR):
            *sides, width = encoder.shape
            width_so_far = shapes.get(encoder.feeds, (0,))[-1]
            shapes[encoder.feeds] = (*sides, width_so_far + width * self.frame_stack)
        return shapes

    def _new_network(self, key: Array) -> QNetwork:
        pictures = tuple(encoder.feeds for encoder in self.encoders if encoder.is_picture)
        actions, outputs = self.layout.actions, self.head.outputs
        kinds = self.layout.seats.kinds if self.layout.seats else ()
        return QNetwork(
            self.shapes, pictures, actions, kinds, outputs, self.architecture, self.make_torso, key
        )


def model_of(layout: Layout, settings: Settings, make_torso: TorsoMaker | None) -> Model:
    return _model_of(layout, Architecture.of(settings), make_torso)


def _model_of(layout: Layout, architecture: Architecture, make_torso: TorsoMaker | None) -> Model:
    # A user's code may have changed since it was last traced, so nothing of it is kept.
    make = _cached_model if make_torso is None else Model
    return make(layout, architecture, make_torso)


_cached_model = functools.lru_cache(maxsize=16)(Model)
