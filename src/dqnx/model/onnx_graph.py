"""Builds an ONNX graph one operation at a time."""

from typing import Any

import numpy as np

import dqnx
from dqnx.errors import import_extra

# The defaults of the onnx package are too new for most runtimes.
OPSET, IR_VERSION = 17, 8
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2  # for words
# A value's name, or an array that becomes a constant.
Value = str | np.ndarray | float


class Graph:
    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx", "Export")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def input(self, name: str, dtype: Any, shape: tuple[int, ...], default: Any = None) -> str:
        """An input with a leading batch axis. With a default, it may be left out."""
        if any(known.name == name for known in self._inputs):  # a column that is read in two ways
            return name
        self._inputs.append(self._info(name, dtype, shape))
        if default is not None:
            self._constants.append(self.onnx.numpy_helper.from_array(default, name))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: tuple[int, ...]) -> None:
        self._nodes.append(self.onnx.helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._info(name, dtype, shape))

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        names, result = [self._name(value) for value in inputs], f"{kind}/{len(self._nodes)}"
        self._nodes.append(self.onnx.helper.make_node(kind, names, [result], **attributes))
        return result

    def constant(self, array: np.ndarray) -> str:
        name = f"constant/{len(self._constants)}"
        array = np.asarray(array)
        array = array.astype(object) if array.dtype.kind == "U" else array
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=self._type(dtype))

    def reshape(self, x: str, *shape: int) -> str:
        """Keeps the batch axis."""
        return self.op("Reshape", x, np.array([0, *shape], np.int64))

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, *(np.array([v], np.int64) for v in (start, end, axis)))

    def to_bytes(self) -> bytes:
        helper = self.onnx.helper
        graph = helper.make_graph(self._nodes, "dqnx", self._inputs, self._outputs, self._constants)
        opsets = {"": OPSET} | {node.domain: ML_OPSET for node in self._nodes if node.domain}
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
            ir_version=IR_VERSION,
            producer_name="dqnx",
            producer_version=dqnx.__version__,
        )
        self.onnx.checker.check_model(model)
        return model.SerializeToString()

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        return self.constant(array.astype(np.float32) if array.dtype.kind == "f" else array)

    def _type(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _info(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self._type(dtype), ["batch", *shape])
