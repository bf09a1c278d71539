"""A model in ONNX: raw observations in, Q-values and the greedy action out.

The tables here list what it supports, and a test fails while one lacks something.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dqnx.errors import InputError
from dqnx.model import encoders, heads, layers, scaling
from dqnx.model.memory import Memory
from dqnx.model.model import Model, Policy
from dqnx.model.network import VECTOR, QNetwork, TorsoOfEachKind
from dqnx.model.onnx_graph import ML_DOMAIN, Graph
from dqnx.model.symbols import planes_of
from dqnx.spaces import Actions, Part
from dqnx.xla.convolution import far_padding

Shape = tuple[int, ...]


def to_onnx(model: Model, policy: Policy) -> bytes:
    network: Any = model.network(policy.weights)
    g, actions = Graph(), model.layout.actions
    features = _torso(g, model, network.torso, _inputs(g, model, policy.scaling))
    if network.memory is not None:
        features, carry = _memory(g, network.memory, actions.count, features)
    outputs = _outputs(g, network, model.head, features)
    q = MEANS[type(model.head)](g, model.head, outputs, policy.scaling)
    if network.levelled:
        row_best = g.op("ReduceMax", _as_rows(g, actions, q), axes=[2], keepdims=0)
        shifts = g.op("Sub", g.op("ReduceMean", q, axes=[1]), row_best)
        q = g.op("Add", q, g.op("Gather", shifts, actions.row_of, axis=1))
    q = _masked(g, model, q)
    g.output("q_values", q, np.float32, (actions.count,))
    best = g.op("ArgMax", _as_rows(g, actions, q), axis=2, keepdims=0)
    _actions(g, actions, best)
    if network.memory is not None:
        places = np.arange(actions.count) - actions.row_starts[actions.row_of]
        taken = g.op("Equal", g.op("Gather", best, actions.row_of, axis=1), places)
        state = g.op("Concat", g.cast(taken, np.float32), carry, axis=1)
        g.output("next_state", state, np.float32, (actions.count + 2 * len(network.memory.phase),))
    return g.to_bytes()


def _torso(g: Graph, model: Model, torso: Any, inputs: dict[str, str]) -> str:
    if isinstance(torso, TorsoOfEachKind):
        end, table = model.shapes[VECTOR][0], torso.kind_of_player
        own = g.op("MatMul", g.slice(inputs[VECTOR], 1, end - len(table), end), table)
        each = (
            g.op("Mul", g.slice(own, 1, kind, kind + 1), _torso(g, model, member, inputs))
            for kind, member in enumerate(torso.torsos)
        )
        return g.op("Concat", *each, axis=1)
    if not all(type(layer) in EMITTERS for layer in torso.all_layers):
        raise InputError("Only the built-in networks can be exported, and this agent has its own.")
    branches = [
        _layers(g, torso.branches[name], inputs[name], model.shapes[name])
        for name in sorted(inputs)
    ]
    return _layers(g, torso.layers, g.op("Concat", *branches, axis=1), None)


def _as_rows(g: Graph, actions: Actions, q: str) -> str:
    padded = g.op("Pad", q, np.array([0, 0, 0, 1]), -math.inf)
    return g.op("Gather", padded, actions.row_entries, axis=1)


def _actions(g: Graph, actions: Actions, best: str) -> None:
    """`best` is [batch, rows]. A Tuple or Dict has an output for each member."""
    if not actions.in_rows:
        best = g.reshape(g.op("Gather", actions.combinations, best), len(actions.sizes))
    values = g.op("Gather", g.constant(actions.all_values), g.op("Add", best, actions.value_starts))
    for path, shape, dtype, dimensions in actions.leaves():
        kind = dtype if np.dtype(dtype).kind in "fO" else np.int64
        own = g.reshape(g.slice(values, 1, dimensions.start, dimensions.stop), *shape)
        g.output(".".join(["action", *map(str, path)]), g.cast(own, kind), kind, shape)


def _memory(g: Graph, memory: Memory, actions: int, features: str) -> tuple[str, str]:
    """The state is the last action, one-hot, and then the carry."""
    keep, turn, gain = map(np.asarray, memory.coefficients())
    state = g.input("state", np.float32, (actions + len(keep),))
    activation = layers.RMSNorm(), layers.LeakyReLU()
    seen = g.op("Concat", features, g.slice(state, 1, 0, actions), axis=1)
    seen = _layers(g, (memory.see, *activation), seen, None)
    carry = g.slice(state, 1, actions, actions + len(keep))
    swapped = g.op("Gather", carry, np.roll(np.arange(len(keep)), len(keep) // 2), axis=1)
    written = g.op("Mul", _dense(g, memory.write, seen, None), gain)
    carry = g.op("Sum", g.op("Mul", carry, keep), g.op("Mul", swapped, turn), written)
    joined = g.op("Concat", seen, _rms_norm(g, layers.RMSNorm(), carry, None), axis=1)
    return _layers(g, (memory.read, *activation), joined, None), carry


def _masked(g: Graph, model: Model, q: str) -> str:
    layout, count = model.layout, model.layout.actions.count
    taken = {_input_name(model, part) for part in layout.parts}
    name = "mask" if "mask" not in taken else "allowed_actions"
    # As in `act`, an agent trained with masks does not go without one.
    needed = layout.masked and not layout.holds_mask
    default = None if needed else np.ones((1, count), bool)
    q = g.op("Where", g.input(name, bool, (count,), default), q, -math.inf)
    for part in layout.parts:
        if part.is_mask:
            q = g.op("Where", _own_mask(g, model, part), q, -math.inf)
    return q


# Each emitter gets the layer's input and its shape. Images are channels first in the graph.
def _dense(g: Graph, layer: layers.Dense, x: str, shape: Any) -> str:
    return g.op("Add", g.op("MatMul", x, np.asarray(layer.weight)), np.asarray(layer.bias))


def _conv(g: Graph, layer: layers.Conv, x: str, shape: Shape) -> str:
    pads = [0, 0, *(far_padding(side, len(layer.kernel), layer.stride) for side in shape[:2])]
    weights = np.transpose(layer.applied_kernel, (3, 2, 0, 1)), np.asarray(layer.bias)
    return g.op("Conv", x, *weights, strides=[layer.stride] * 2, pads=pads)


def _rms_norm(g: Graph, layer: layers.RMSNorm, x: str, shape: Any) -> str:
    power = g.op("ReduceMean", g.op("Mul", x, x), axes=[-1])
    return g.op("Div", x, g.op("Sqrt", g.op("Add", power, layer.epsilon)))


def _line_maxima(g: Graph, layer: layers.LineMaxima, x: str, shape: Any) -> str:
    lines = g.op("Concat", *(g.op("ReduceMax", x, axes=[a], keepdims=0) for a in (3, 2)), axis=2)
    return g.op("Flatten", g.op("Transpose", lines, perm=[0, 2, 1]))


EMITTERS: dict[type, Callable[[Graph, Any, str, Any], str]] = {
    layers.Dense: _dense,
    layers.Conv: _conv,
    layers.RMSNorm: _rms_norm,
    layers.LeakyReLU: lambda g, layer, x, shape: g.op("LeakyRelu", x, alpha=layer.slope),
    layers.ReLU: lambda g, layer, x, shape: g.op("Relu", x),
    layers.LineMaxima: _line_maxima,
    layers.Flatten: lambda g, _, x, shape: g.op("Flatten", g.op("Transpose", x, perm=[0, 2, 3, 1])),
}


def _layers(g: Graph, chain: Any, x: str, shape: Shape | None) -> str:
    for layer in chain:
        x = EMITTERS[type(layer)](g, layer, x, shape)
        shape = shape and jax.eval_shape(layer.__call__, np.zeros((1, *shape), "f4")).shape[1:]
    return x


def _outputs(g: Graph, network: QNetwork, head: Any, features: str) -> str:
    rows = network.actions + network.dueling
    if network.embedding is None:
        x = g.reshape(_dense(g, network.applied_output(), features, None), rows, head.outputs)
    else:
        embedded = np.asarray(network.embed(head.fractions()))
        x = g.op("Mul", g.reshape(features, 1, embedded.shape[1]), embedded)
        x = g.op("Transpose", _dense(g, network.applied_output(), x, None), perm=[0, 2, 1])
    if network.dueling:
        value, advantages = g.slice(x, 1, 0, 1), g.slice(x, 1, 1, rows)
        centred = g.op("Sub", advantages, g.op("ReduceMean", advantages, axes=[1]))
        x = g.op("Add", value, centred)
    return x


def _mean_of_returns(g: Graph, head: heads.Head, outputs: str, scale: scaling.Scaling) -> str:
    mean = g.op("ReduceMean", outputs, axes=[2], keepdims=0)
    return mean if scale.unit is None else g.op("Mul", mean, float(scale.unit))


def _mean_of_atoms(g: Graph, head: heads.Categorical, logits: str, scale: scaling.Scaling) -> str:
    return g.op("MatMul", g.op("Softmax", logits, axis=2), np.asarray(head.atoms(scale)))


MEANS: dict[type, Callable[[Graph, Any, str, scaling.Scaling], str]] = {
    heads.Scalar: _mean_of_returns,
    heads.Quantile: _mean_of_returns,
    heads.Categorical: _mean_of_atoms,
}


def _input_name(model: Model, part: Part) -> str:
    remembers = model.tail is not None
    if part.path and isinstance(part.path[0], str):
        name = ".".join(map(str, part.path))
        reserved = ("q_values", "action", *("state", "next_state") * remembers)
        return name if name not in reserved else f"observation.{name}"
    return ".".join(["observation", *map(str, part.path)])


def _inputs(g: Graph, model: Model, scale: scaling.Scaling) -> dict[str, str]:
    """What `Layout.encode` and `Model.inputs` do."""
    lead = (model.frame_stack,) if model.frame_stack > 1 else ()
    inputs, vector = {}, []
    for encoder in model.encoders:
        parts = encoder.field.parts
        raw = [g.input(_input_name(model, part), part.dtype, lead + part.shape) for part in parts]
        encoded = ENCODERS[type(encoder)](g, model, encoder, raw, scale)
        if encoder.feeds == VECTOR:
            vector.append(encoded)
        else:
            inputs[encoder.feeds] = encoded
    if vector:
        inputs[VECTOR] = g.op("Flatten", g.op("Concat", *vector, axis=2))
    return inputs


def _joined(g: Graph, model: Model, parts: tuple[Part, ...], values: list[str], dtype: Any) -> str:
    """[batch, stack, size]"""
    flat = [
        g.reshape(g.cast(x, dtype), model.frame_stack, part.size)
        for x, part in zip(values, parts, strict=True)
    ]
    return g.op("Concat", *flat, axis=2)


def _numbers(
    g: Graph, model: Model, encoder: encoders.Numbers, raw: list[str], scale: scaling.Scaling
) -> str:
    parts, moments = encoder.field.parts, scale.inputs.get(encoder.field.name)
    if scale.origin is not None:  # It is taken off in 64 bits.
        ends = np.cumsum([part.size for part in parts])[:-1]
        for index, terms in enumerate(np.split(np.asarray(scale.origin), ends)):
            wide = np.int64 if np.dtype(parts[index].dtype).kind in "iu" else np.float64
            origin = g.constant(terms.astype(wide).sum(-1).reshape(parts[index].shape))
            raw[index] = g.op("Sub", g.cast(raw[index], wide), origin)
    x = _joined(g, model, parts, raw, np.float32)
    return x if moments is None else _standardize(g, x, moments, moments.mean)


def _symbols(
    g: Graph, model: Model, encoder: encoders.Symbols, raw: list[str], scale: scaling.Scaling
) -> str:
    table, parts = encoder.one_hot, encoder.field.parts
    codes = [_codes(g, p, x) if p.categories else x for p, x in zip(parts, raw, strict=True)]
    symbols = _joined(g, model, parts, codes, np.int64)
    x = g.op("Gather", symbols, table.owner.astype(np.int64), axis=2)
    if table.modulus is not None:
        x = g.op("Mod", x, table.modulus.astype(np.int64))
    return g.cast(g.op("Equal", x, table.value.astype(np.int64)), np.float32)


def _codes(g: Graph, part: Part, x: str) -> str:
    """As `rows.codes_of`. A word that the log never had makes the runtime raise an error."""
    count = len(part.categories)
    if not isinstance(part.categories[0], str):
        values = g.op("Unsqueeze", g.cast(x, np.float64), np.array([-1]))
        known = g.constant(np.array(part.categories, part.dtype).astype(np.float64))
        equal = g.cast(g.op("Equal", values, known), np.int64)
        return g.op("Add", g.op("MatMul", equal, np.arange(count) - count), np.array(count))
    spellings = {
        spell(word): code
        for spell in (str.lower, str.upper, str.title, str)
        for code, word in enumerate(part.categories)
    }
    table = {"keys_strings": [*spellings], "values_int64s": [*spellings.values()]}
    codes = g.op("LabelEncoder", x, domain=ML_DOMAIN, default_int64=count, **table)
    return g.op("Gather", np.arange(count), codes)


def _own_mask(g: Graph, model: Model, part: Part) -> str:
    """An action is allowed if the newest frame forbids none of the entries that it needs."""
    stack = model.frame_stack
    frames = g.reshape(g.cast(_input_name(model, part), np.float32), stack, part.size)
    newest = g.reshape(g.slice(frames, 1, stack - 1, stack), part.size)
    entries = model.layout.actions.mask_entries(part.size)
    needed = g.op("Gather", g.op("Abs", newest), entries, axis=1)
    return g.op("Greater", g.op("ReduceMin", needed, axes=[2], keepdims=0), 0.0)


def _planes(g: Graph, x: str, board: Part, channels: int) -> str:
    below, code, above = (column[:, None, None] for column in planes_of(board))
    cells = g.reshape(x, channels, 1, *board.sides)
    rise = g.op("Div", g.op("Sub", cells, below), code - below)
    fall = g.op("Div", g.op("Sub", above, cells), above - code)
    return g.reshape(g.op("Relu", g.op("Min", rise, fall)), channels * board.planes, *board.sides)


def _image(
    g: Graph, model: Model, encoder: encoders.Image, raw: list[str], scale: scaling.Scaling
) -> str:
    part, field, stack = encoder.part, encoder.field, model.frame_stack
    x, moments = g.cast(raw[0], np.float32), scale.inputs.get(field.name)
    # The channels that come before the two sides, and after them.
    before = math.prod(part.shape[: part.height_axis])
    after = math.prod(part.shape[part.height_axis + 2 :])
    x = g.reshape(x, stack * before, *part.sides, after)
    x = g.reshape(g.op("Transpose", x, perm=[0, 1, 4, 2, 3]), stack * before * after, *part.sides)
    if (shrink := model.layout.shrink(part)) > 1:
        window = {"kernel_shape": [shrink] * 2, "strides": [shrink] * 2, "count_include_pad": 1}
        x = g.op("AveragePool", x, pads=[0, 0, *(-side % shrink for side in part.sides)], **window)
        if field.dtype == np.uint8:
            # Less a hair, so that rounding error cannot lift a whole number.
            x = g.op("Ceil", g.op("Sub", x, 0.5 / shrink**2))
    if part.planes > 1:
        x = _planes(g, x, part, stack * before * after)
    if moments is None:
        return g.op("Div", x, encoder.peak)
    return _standardize(
        g, x, moments, np.tile(np.moveaxis(np.asarray(moments.mean), -1, 0), (stack, 1, 1))
    )


ENCODERS: dict[type, Callable[[Graph, Model, Any, list[str], scaling.Scaling], str]] = {
    encoders.Numbers: _numbers,
    encoders.Symbols: _symbols,
    encoders.Image: _image,
}


def _standardize(g: Graph, x: str, moments: scaling.Moments, mean: Any) -> str:
    x = g.op("Mul", g.op("Sub", x, mean), np.asarray(scaling.inverse_spread(moments)))
    return g.op("Clip", x, -scaling.INPUT_LIMIT, scaling.INPUT_LIMIT)
