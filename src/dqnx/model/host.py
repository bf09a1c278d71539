"""Q-values of a small dense network, in NumPy.

One call into JAX costs several times what such a network does, and acting makes one for each step.
It takes only what is listed here, and a property test holds it to `Model.q_values`.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dqnx.model import encoders, heads, layers, scaling
from dqnx.model.model import Model, Policy
from dqnx.model.network import levelling

# Beyond this many multiplications in one layer, JAX is as quick.
MOST_PRODUCTS = 250_000

# A layer's form. All but a dense layer's may change their input in place.
Form = Callable[[np.ndarray], np.ndarray]
_ZERO, _LIMIT = np.array(0, np.float32), np.array(scaling.INPUT_LIMIT, np.float32)


def _dense(layer: layers.Dense) -> Form:
    weight, bias = layer.weight, layer.bias[None]

    def apply(x: np.ndarray) -> np.ndarray:
        x = x.dot(weight)
        x += bias
        return x

    return apply


def _rms_norm(layer: layers.RMSNorm) -> Form:
    epsilon = layer.epsilon  # An Equinox module is slow to read from.

    def apply(x: np.ndarray) -> np.ndarray:
        # A plain number takes fewer calls into NumPy.
        power = float(np.vdot(x, x)) if len(x) == 1 else np.vecdot(x, x)[:, None]
        x *= (power / x.shape[1] + epsilon) ** -0.5
        return x

    return apply


def _leaky_relu(layer: layers.LeakyReLU) -> Form:
    slope = np.array(layer.slope, np.float32)
    return lambda x: np.maximum(x, x * slope, out=x)


def _relu(layer: layers.ReLU) -> Form:
    return lambda x: np.maximum(x, _ZERO, out=x)


FORMS: dict[type, Callable[[Any], Form]] = {
    layers.Dense: _dense,
    layers.RMSNorm: _rms_norm,
    layers.LeakyReLU: _leaky_relu,
    layers.ReLU: _relu,
}
LEFT_TO_JAX = {layers.Conv, layers.LineMaxima, layers.Flatten}
ENCODERS = {encoders.Numbers, encoders.Symbols}
# Their mean is linear in the network's outputs.
HEADS = {heads.Scalar, heads.Quantile}


def suits(model: Model, rows: int) -> bool:
    return (
        all(type(encoder) in ENCODERS for encoder in model.encoders)
        and all(type(layer) in FORMS for layer in model.outline.torso.all_layers)
        and type(model.head) in HEADS
        and model.outline.embedding is None
        and model.outline.memory is None
        and rows * model.largest_layer <= MOST_PRODUCTS
    )


class HostQ:
    def __init__(self, model: Model, policy: Policy):
        self._model, self._layout = model, model.layout
        self._weights = [np.array(array) for array in policy.weights]
        # Its layers are views of those arrays, so `load` only has to copy.
        self._network = model.network(tuple(self._weights))  # type: ignore[arg-type]
        self._forms = [FORMS[type(layer)](layer) for layer in self._network.torso.all_layers]
        self._is_plain_vector = model.layout.is_plain_vector
        self._standards: dict[str, tuple[Any, Any]] = {}
        self._words, self._stack = model.layout.words, model.frame_stack
        output, self._dueling = self._network.output, self._network.dueling
        self._levelled = self._network.levelled
        # Finding an Equinox module's method takes longer than a small network's update.
        self._across_bins = self._network.across_bins if self._network.bins else None
        self._output = output.weight, output.bias[None]
        self._prepare(policy.scaling)

    def load(self, policy: Policy) -> None:
        for mine, theirs in zip(self._weights, policy.weights, strict=True):
            mine[...] = np.asarray(theirs)
        self._prepare(policy.scaling)

    def __call__(self, stacks: bytes) -> np.ndarray:
        """[rows, actions], with −inf for masked actions."""
        layout, stack, mask = self._layout, self._stack, None
        if self._is_plain_vector:  # Decoding it would cost a third as much as the network.
            x = self._scaled("numbers", np.frombuffer(stacks, np.float32).reshape(-1, self._words))
        else:
            stored = layout.decode(np.frombuffer(stacks, layout.word).reshape(-1, layout.words))
            x, mask = self._inputs(stored), stored.get("mask")
        if stack > 1:
            x = x.reshape(len(x) // stack, -1)
        for form in self._forms:
            x = form(x)
        q = x.dot(self._q_weight) + self._q_bias
        if self._levelled:
            q += levelling(self._levelled, q, np)
        if mask is not None:
            q[mask[stack - 1 :: stack] == 0] = -np.inf
        return q

    def _inputs(self, stored: dict[str, np.ndarray]) -> np.ndarray:
        pieces = [
            self._scaled(each.field.name, each.features(stored[each.field.name], self._scaling))
            for each in self._model.encoders
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, 1)

    def _scaled(self, name: str, x: np.ndarray) -> np.ndarray:
        if name not in self._standards:
            return x
        mean, inverse_spread = self._standards[name]
        x = (x - mean) * inverse_spread
        return np.minimum(np.maximum(x, -_LIMIT, out=x), _LIMIT, out=x)

    def _prepare(self, source: scaling.Scaling) -> None:
        # This follows every update, so a policy with no scaling skips even the walk over it.
        if source.inputs or source.unit is not None:
            source = jax.tree.map(np.array, source)
            self._standards = {
                name: (moments.mean, scaling.inverse_spread(moments))
                for name, moments in source.inputs.items()
            }
        self._scaling = source
        # The way from outputs to Q-values is linear, so the output layer can take it once.
        self._q_weight, self._q_bias = map(self._as_q, self._output)

    def _as_q(self, rows: Any) -> np.ndarray:
        per_action, unit = self._model.head.outputs, self._scaling.unit
        if self._across_bins:
            rows = self._across_bins(rows)
        if per_action > 1:
            rows = rows.reshape(len(rows), -1, per_action).mean(-1)
        if self._dueling:
            value, advantages = rows[:, :1], rows[:, 1:]
            rows = advantages + (value - advantages.sum(1, keepdims=True) / advantages.shape[1])
        return rows if unit is None else rows * unit
