"""An agent as an ONNX model: raw observations in, Q-values and the greedy action out."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dqnx.agent import Agent, as_agent
from dqnx.errors import InputError
from dqnx.model import layers, scaling
from dqnx.model.heads import Categorical
from dqnx.model.network import Torso
from dqnx.model.onnx_graph import Graph
from dqnx.model.symbols import one_hot_of, planes_of
from dqnx.spaces import Part
from dqnx.spaces.layout import Field
from dqnx.storage.files import output_path, write_atomic
from dqnx.xla.convolution import far_padding

Shape = tuple[int, ...]


def export(agent: Agent | str | Path, file: str | Path) -> Path:
    """Writes the model. Its inputs are `observation` (or one for each key) and an optional `mask`;
    its outputs are `q_values` and `action`."""
    path = output_path(file, ".onnx")
    agent = as_agent(agent)
    torso, layout, g = agent.network.torso, agent.model.layout, Graph()
    actions = layout.actions
    if not isinstance(torso, Torso):
        raise InputError("Only the built-in networks can be exported, and this agent has its own.")
    inputs = _inputs(g, agent)
    branches = [
        _layers(g, torso.branches[name], inputs[name], agent.model.shapes[name])
        for name in sorted(inputs)
    ]
    features = _layers(g, torso.layers, g.op("Concat", *branches, axis=1), None)
    q = _head(g, agent, features)
    taken = {_input_name(part) for part in layout.parts}
    name = "mask" if "mask" not in taken else "allowed_actions"
    # As in `act`, an agent trained with masks does not go without one.
    needed = layout.masked and not layout.holds_mask
    default = None if needed else np.ones((1, actions.count), bool)
    q = g.op("Where", g.input(name, bool, (actions.count,), default), q, -math.inf)
    for part in layout.parts:
        if part.is_mask:
            q = g.op("Where", _own_mask(g, agent, part), q, -math.inf)
    best = g.op("ArgMax", q, axis=1, keepdims=0)
    g.output("q_values", q, np.float32, (actions.count,))
    g.output(
        "action", g.op("Gather", actions.table.astype(np.int64), best), np.int64, actions.shape
    )
    write_atomic(path, g.to_bytes())
    return path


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


def _head(g: Graph, agent: Agent, features: str) -> str:
    network, head, scale = agent.network, agent.model.head, agent.policy.scaling
    rows = network.actions + network.dueling
    if network.embedding is None:
        x = g.reshape(_dense(g, network.output, features, None), rows, head.outputs)
    else:
        embedded = np.asarray(network.embed(head.fractions()))
        x = g.op("Mul", g.reshape(features, 1, embedded.shape[1]), embedded)
        x = g.op("Transpose", _dense(g, network.output, x, None), perm=[0, 2, 1])
    if network.dueling:
        value, advantages = g.slice(x, 1, 0, 1), g.slice(x, 1, 1, rows)
        centred = g.op("Sub", advantages, g.op("ReduceMean", advantages, axes=[1]))
        x = g.op("Add", value, centred)
    if isinstance(head, Categorical):
        return g.op("MatMul", g.op("Softmax", x, axis=2), np.asarray(head.atoms(scale)))
    mean = g.op("ReduceMean", x, axes=[2], keepdims=0)
    return mean if scale.unit is None else g.op("Mul", mean, float(scale.unit))


def _input_name(part: Part) -> str:
    if part.path and isinstance(part.path[0], str):
        name = ".".join(map(str, part.path))
        return name if name not in ("q_values", "action") else f"observation.{name}"
    return ".".join(["observation", *map(str, part.path)])


def _inputs(g: Graph, agent: Agent) -> dict[str, str]:
    """What `Layout.encode` and `Model.inputs` do."""
    layout, stack, inputs, vector = agent.model.layout, agent.settings.frame_stack, {}, []
    for field in layout.fields:
        if field.name == "mask":
            continue
        lead = (stack,) * (stack > 1)
        raw = [g.input(_input_name(part), part.dtype, lead + part.shape) for part in field.parts]
        moments = agent.policy.scaling.inputs.get(field.name)
        if field.parts[0].spatial:
            inputs[field.name] = _image(g, agent, field, g.cast(raw[0], np.float32), moments)
        elif field.name == "symbols":
            vector.append(_one_hot(g, agent, _joined(g, agent, field, raw, np.int64)))
        else:
            x = _numbers(g, agent, field, raw)
            vector.append(_standardize(g, x, moments, moments.mean) if moments else x)
    if vector:
        inputs["vector"] = g.op("Flatten", g.op("Concat", *vector, axis=2))
    return inputs


def _joined(g: Graph, agent: Agent, field: Field, values: list[str], dtype: Any) -> str:
    """[batch, stack, size]"""
    flat = [
        g.reshape(g.cast(x, dtype), agent.settings.frame_stack, part.size)
        for x, part in zip(values, field.parts, strict=True)
    ]
    return g.op("Concat", *flat, axis=2)


def _numbers(g: Graph, agent: Agent, field: Field, raw: list[str]) -> str:
    """The origin is taken off in 64 bits."""
    origin = agent.policy.scaling.origin
    if origin is not None:
        ends = np.cumsum([part.size for part in field.parts])[:-1]
        for index, terms in enumerate(np.split(np.asarray(origin), ends)):
            part = field.parts[index]
            wide = np.int64 if np.dtype(part.dtype).kind in "iu" else np.float64
            own = g.constant(terms.astype(wide).sum(-1).reshape(part.shape))
            raw[index] = g.op("Sub", g.cast(raw[index], wide), own)
    return _joined(g, agent, field, raw, np.float32)


def _one_hot(g: Graph, agent: Agent, symbols: str) -> str:
    table = one_hot_of(agent.model.layout)
    x = g.op("Gather", symbols, table.owner.astype(np.int64), axis=2)
    if table.modulus is not None:
        x = g.op("Mod", x, table.modulus.astype(np.int64))
    return g.cast(g.op("Equal", x, table.value.astype(np.int64)), np.float32)


def _own_mask(g: Graph, agent: Agent, part: Part) -> str:
    """An action is allowed if the newest frame forbids none of the entries that it needs."""
    stack = agent.settings.frame_stack
    frames = g.reshape(g.cast(_input_name(part), np.float32), stack, part.size)
    newest = g.reshape(g.slice(frames, 1, stack - 1, stack), part.size)
    entries = agent.model.layout.actions.mask_entries(part.size)
    needed = g.op("Gather", g.op("Abs", newest), entries, axis=1)
    return g.op("Greater", g.op("ReduceMin", needed, axes=[2], keepdims=0), 0.0)


def _planes(g: Graph, x: str, board: Part, channels: int) -> str:
    below, code, above = (column[:, None, None] for column in planes_of(board))
    cells = g.reshape(x, channels, 1, *board.sides)
    rise = g.op("Div", g.op("Sub", cells, below), code - below)
    fall = g.op("Div", g.op("Sub", above, cells), above - code)
    return g.reshape(g.op("Relu", g.op("Min", rise, fall)), channels * board.planes, *board.sides)


def _image(g: Graph, agent: Agent, field: Field, x: str, moments: scaling.Moments | None) -> str:
    part, stack = field.parts[0], agent.settings.frame_stack
    before, after = (
        math.prod(s) for s in np.split(part.shape, [part.height_axis, part.height_axis + 2])[::2]
    )
    x = g.reshape(x, stack * before, *part.sides, after)
    x = g.reshape(g.op("Transpose", x, perm=[0, 1, 4, 2, 3]), stack * before * after, *part.sides)
    if (shrink := agent.model.layout.shrink(part)) > 1:
        window = {"kernel_shape": [shrink] * 2, "strides": [shrink] * 2, "count_include_pad": 1}
        x = g.op("AveragePool", x, pads=[0, 0, *(-side % shrink for side in part.sides)], **window)
        if field.dtype == np.uint8:
            # Less a hair, so that rounding error cannot lift a whole number.
            x = g.op("Ceil", g.op("Sub", x, 0.5 / shrink**2))
    if part.planes > 1:
        x = _planes(g, x, part, stack * before * after)
    if moments is None:
        return x if part.planes > 1 else g.op("Div", x, part.peak)
    return _standardize(
        g, x, moments, np.tile(np.moveaxis(np.asarray(moments.mean), -1, 0), (stack, 1, 1))
    )


def _standardize(g: Graph, x: str, moments: scaling.Moments, mean: Any) -> str:
    x = g.op("Mul", g.op("Sub", x, mean), np.asarray(scaling.inverse_spread(moments)))
    return g.op("Clip", x, -scaling.INPUT_LIMIT, scaling.INPUT_LIMIT)
