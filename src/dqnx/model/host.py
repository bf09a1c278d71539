"""Q-values of a small dense network, in NumPy.

One call into JAX costs several times what such a network does, and acting makes one for each step.
A property test holds this to `Model.q_values`.
"""

import jax
import numpy as np

from dqnx.model import scaling
from dqnx.model.layers import Dense, LeakyReLU, RMSNorm
from dqnx.model.model import Model, Policy
from dqnx.model.symbols import one_hot_of

# Beyond this many multiplications in one layer, JAX is as quick.
MOST_PRODUCTS = 250_000


def suits(model: Model, rows: int) -> bool:
    plain = model.make_torso is None and model.settings.head in ("scalar", "quantile")
    return plain and 0 < rows * model.largest_dense <= MOST_PRODUCTS


class HostQ:
    def __init__(self, model: Model, policy: Policy):
        self._layout, self._stack = model.layout, model.settings.frame_stack
        self._weights = [np.array(array) for array in policy.weights]
        # Its layers are views of those arrays, so `load` only has to copy.
        network = model.network(tuple(self._weights))  # type: ignore[arg-type]
        dense = [layer for layer in network.torso.layers if isinstance(layer, Dense)]  # type: ignore[union-attr]
        self._hidden = [(layer.weight, layer.bias[None]) for layer in dense]
        self._output = network.output.weight, network.output.bias[None]
        self._normalize, self._dueling = model.settings.normalize, network.dueling
        self._per_action = model.head.outputs
        self._names = [field.name for field in model.layout.fields]
        self._one_hot = one_hot_of(model.layout) if "symbols" in self._names else None
        self._bare = self._names == ["numbers"] and len(model.layout.fields[0].shape) == 1
        self._prepare(policy.scaling)

    def load(self, policy: Policy) -> None:
        for mine, theirs in zip(self._weights, policy.weights, strict=True):
            mine[...] = np.asarray(theirs)
        self._prepare(policy.scaling)

    def __call__(self, stacks: bytes) -> np.ndarray:
        """[rows, actions], with −inf for masked actions."""
        if self._bare:
            fields = {"numbers": np.frombuffer(stacks, np.float32).reshape(-1, self._layout.words)}
        else:
            rows = np.frombuffer(stacks, self._layout.word).reshape(-1, self._layout.words)
            fields = self._layout.decode(rows)
        x = self._inputs(fields)
        for weight, bias in self._hidden:
            x = x.dot(weight)
            x += bias
            if self._normalize:
                # A plain number takes fewer calls into NumPy.
                power = float(np.vdot(x, x)) if len(x) == 1 else np.vecdot(x, x)[:, None]
                x *= (power / x.shape[1] + RMSNorm.epsilon) ** -0.5
            np.maximum(x, x * _SLOPE if self._normalize else _ZERO, out=x)
        q = x.dot(self._to_q[0]) + self._to_q[1]
        if "mask" in fields:
            q[fields["mask"][self._stack - 1 :: self._stack] == 0] = -np.inf
        return q

    def _inputs(self, fields: dict[str, np.ndarray]) -> np.ndarray:
        x = fields.get("numbers")
        if x is not None and x.ndim > 2:
            x = scaling.from_origin(self._scaling, x)  # type: ignore[arg-type, assignment]
        if x is not None and self._moments:
            x = (x - self._moments[0]) * self._moments[1]
            np.minimum(np.maximum(x, -_LIMIT, out=x), _LIMIT, out=x)
        if self._one_hot:
            symbols = self._one_hot(fields["symbols"])
            x = symbols if x is None else np.concatenate([x, symbols], 1)
        assert x is not None
        return x if self._stack == 1 else x.reshape(len(x) // self._stack, -1)

    def _prepare(self, source: scaling.Scaling) -> None:
        self._scaling = source = jax.tree.map(np.array, source)
        moments = source.inputs.get("numbers")
        self._moments = moments and (moments.mean, scaling.inverse_spread(moments))
        # The way from outputs to Q-values is linear, so the output layer can take it once.
        self._to_q = [self._as_q(np.asarray(array), source) for array in self._output]

    def _as_q(self, rows: np.ndarray, source: scaling.Scaling) -> np.ndarray:
        if self._per_action > 1:
            rows = rows.reshape(len(rows), -1, self._per_action).mean(-1)
        if self._dueling:
            value, advantages = rows[:, :1], rows[:, 1:]
            rows = advantages + (value - advantages.sum(1, keepdims=True) / advantages.shape[1])
        return rows if source.unit is None else rows * np.asarray(source.unit)


_ZERO, _SLOPE, _LIMIT = (np.array(x, np.float32) for x in (0, LeakyReLU.slope, scaling.INPUT_LIMIT))
