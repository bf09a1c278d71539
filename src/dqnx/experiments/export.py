"""An agent as an ONNX model: raw observations in, Q-values and the greedy action out."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dqnx.agent import Agent, as_agent
from dqnx.errors import InputError
from dqnx.experiments.onnx_graph import Graph
from dqnx.learning import layers, scaling
from dqnx.learning.convolution import far_padding
from dqnx.learning.heads import Categorical
from dqnx.learning.model import one_hot_table
from dqnx.learning.network import Torso
from dqnx.spaces import Part
from dqnx.spaces.layout import Field
from dqnx.storage.files import output_path, write_atomic

Shape = tuple[int, ...]


def export(agent: Agent | str | Path, file: str | Path) -> Path:
    """Writes the model. Its inputs are `observation` (or one for each key) and an optional `mask`;
    its outputs are `q_values` and `action`."""
    path = output_path(file, ".onnx")
    agent = as_agent(agent)
    torso, actions, g = agent.network.torso, agent.model.layout.actions, Graph()
    if not isinstance(torso, Torso):
        raise InputError("Only the built-in networks can be exported, and this agent has its own.")
    inputs = _inputs(g, agent)
    branches = [
        _layers(g, torso.branches[name], inputs[name], agent.model.shapes[name])
        for name in sorted(inputs)
    ]
    features = _layers(g, torso.layers, g.op("Concat", *branches, axis=1), None)
    q = _head(g, agent, features)
    taken = {_input_name(part) for part in agent.model.layout.parts}
    name = "mask" if "mask" not in taken else "allowed_actions"
    # As in `act`, an agent trained with masks does not go without one.
    default = None if agent.model.layout.masked else np.ones((1, actions.count), bool)
    q = g.op("Where", g.input(name, bool, (actions.count,), default), q, -math.inf)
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
        lead, wide = (stack,) * (stack > 1), np.int64 if field.name == "symbols" else np.float32
        raw = [g.cast(g.input(_input_name(p), p.dtype, lead + p.shape), wide) for p in field.parts]
        moments = agent.policy.scaling.inputs.get(field.name)
        if field.name.startswith("image"):
            inputs[field.name] = _image(g, agent, field, raw[0], moments)
            continue
        flat = [g.reshape(x, stack, part.size) for x, part in zip(raw, field.parts, strict=True)]
        x = g.op("Concat", *flat, axis=2)
        if field.name == "symbols":
            owner, value = (column.astype(np.int64) for column in one_hot_table(layout))
            x = g.cast(g.op("Equal", g.op("Gather", x, owner, axis=2), value), np.float32)
        vector.append(_standardize(g, x, moments, moments.mean) if moments else x)
    if vector:
        inputs["vector"] = g.op("Flatten", g.op("Concat", *vector, axis=2))
    return inputs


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
    if moments is None:
        return g.op("Div", x, part.peak)
    return _standardize(
        g, x, moments, np.tile(np.moveaxis(np.asarray(moments.mean), -1, 0), (stack, 1, 1))
    )


def _standardize(g: Graph, x: str, moments: scaling.Moments, mean: Any) -> str:
    x = g.op("Mul", g.op("Sub", x, mean), np.asarray(scaling.inverse_spread(moments)))
    return g.op("Clip", x, -scaling.INPUT_LIMIT, scaling.INPUT_LIMIT)
