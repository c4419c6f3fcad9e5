"""An ONNX graph, written as arithmetic on its values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

OPSET = 20
"""The first with regular expressions."""
OPSETS = {"": OPSET, "ai.onnx.ml": 3}
INTERNAL = "ite_nets/"
"""Keeps the names of intermediate values apart from those of users' columns."""


class OnnxGraph:
    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="ite_nets")

    def input(self, name: str, dtype: type) -> "Value":
        self.proto.input.append(helper.make_tensor_value_info(name, _code(dtype), ["rows"]))
        return Value(self, name)

    def output(self, name: str, value: "Value", shape: Sequence[int]) -> None:
        self.proto.node.append(helper.make_node("Identity", [value.name], [name]))
        self.proto.output.append(
            helper.make_tensor_value_info(name, _code(float), ["rows", *shape])
        )

    def constant(self, values: Any, dtype: type = float) -> "Value":
        name = f"{INTERNAL}constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return Value(self, name)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Value":
        """Inputs that are not yet values of the graph become constant doubles."""
        names = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        name = f"{INTERNAL}{kind}{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(kind, names, [name], **attributes))
        return Value(self, name)

    def inline(self, other: onnx.GraphProto, argument: "Value") -> "Value":
        """Apply a graph of one input and one output."""
        other = compose.add_prefix_graph(other, f"{INTERNAL}inlined{len(self.proto.node)}/")
        self.proto.node.append(helper.make_node("Identity", [argument.name], [other.input[0].name]))
        self.proto.node.extend(other.node)
        self.proto.initializer.extend(other.initializer)
        return Value(self, other.output[0].name)

    def to_model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
        model = helper.make_model_gen_version(
            self.proto, opset_imports=opsets, producer_name="ite_nets"
        )
        helper.set_model_props(model, metadata)
        return model


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Methods behave like NumPy's, but that reductions keep their axis."""

    graph: OnnxGraph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.graph.op("Sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("MatMul", other)

    def __or__(self, other: "Value") -> "Value":
        return self.op("Or", other)

    def astype(self, dtype: type) -> "Value":
        return self.op("Cast", to=_code(dtype))

    def rounded(self) -> "Value":
        """Still doubles, but rounded to float32, as the values are that thresholds were set on."""
        return self.astype(np.float32).astype(float)

    def clip(self, low: Any, high: Any = np.inf) -> "Value":
        return self.op("Max", low).op("Min", high)

    def masked(self, where: "Value", replacement: float) -> "Value":
        return where.op("Where", replacement, self)

    def take(self, positions: Any, axis: int = 1) -> "Value":
        return self.op("Gather", self.graph.constant(positions, np.int64), axis=axis)

    def unsqueeze(self, axis: int) -> "Value":
        return self.op("Unsqueeze", self.graph.constant([axis], np.int64))

    def reduce(self, how: str, axis: int) -> "Value":
        """`how` is Sum, Mean, Min or Max."""
        return self.op(f"Reduce{how}", self.graph.constant([axis], np.int64))

    def zeros(self) -> "Value":
        """Doubles of the same shape."""
        return self.op("Shape").op("ConstantOfShape", value=numpy_helper.from_array(np.zeros(1)))


def join(values: Sequence[Value], axis: int = 1) -> Value:
    return values[0].op("Concat", *values[1:], axis=axis)


def total(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])


def _code(dtype: type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
