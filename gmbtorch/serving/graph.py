"""Join traced pieces into one ONNX graph, with the branches and loops that tracing cannot give."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET = 20
ML_DOMAIN = "ai.onnx.ml"
_ML_OPSET, _IR_VERSION = 3, 9

Value = str  # The name of a tensor in the graph.


class Graph:
    """An ONNX graph under construction. Each method adds nodes, and returns their result's name.

    Args:
        reserved: The names of the inputs and outputs, which no inner tensor may take.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self._prefix, names = "t", list(reserved)
        while any(name.startswith(self._prefix) for name in names):
            self._prefix += "_"
        self._numbers = itertools.count()
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._weights_of_piece: dict[int, dict[str, Value]] = {}

    def input(self, name: str, dtype: np.dtype, row_shape: Sequence[int] = ()) -> Value:
        """Declare an input `[rows, *row_shape]`."""
        self._inputs.append(_describe(name, dtype, row_shape))
        return name

    def output(self, name: str, value: Value, dtype: np.dtype, row_shape: Sequence[int]) -> None:
        """Declare `value` `[rows, *row_shape]` to be an output."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_describe(name, dtype, row_shape))

    def constant(self, array: Any) -> Value:
        self._constants.append(numpy_helper.from_array(np.asarray(array), self._new_name()))
        return self._constants[-1].name

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Apply an ONNX operator. An input that is not a `Value` becomes a constant."""
        return self.op_with_results(1, operator, *inputs, **attributes)[0]

    def op_with_results(
        self, n_results: int, operator: str, *inputs: Any, **attributes: Any
    ) -> list[Value]:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = [self._new_name() for _ in range(n_results)]
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results

    def call(self, piece: GraphProto, *inputs: Value) -> list[Value]:
        """Add a copy of a traced piece's nodes. All its copies share one set of weights."""
        if id(piece) not in self._weights_of_piece:
            self._weights_of_piece[id(piece)] = {
                tensor.name: self.constant(numpy_helper.to_array(tensor))
                for tensor in piece.initializer
            }
        given = dict(zip((value.name for value in piece.input), inputs, strict=True))
        names = {"": ""} | self._weights_of_piece[id(piece)] | given
        copy = GraphProto(node=piece.node, output=piece.output)
        self._rename(copy, names)
        self._nodes += copy.node
        return [value.name for value in copy.output]

    def require_none(self, is_bad: Value, message: str, value: Value) -> Value:
        """Return the float64 `value`, but make the run fail with `message` if any cell `is_bad`.

        ONNX has no assertion. So a bad cell gives an index out of range, in a node that is named
        by the message.
        """
        index = self.op("Cast", is_bad, to=TensorProto.INT64)
        return self.op("Add", value, self.op("Gather", [0.0], index, name=message))

    def replace_rows(
        self, base: Value, is_chosen: Value, function: Callable[..., Value], *inputs: Value
    ) -> Value:
        """Return `base`, with `function` of the `inputs` in the rows that `is_chosen` `[n]` marks.

        The function gets only those rows, and does not run if there are none.
        """
        found = self.op("NonZero", is_chosen)  # [1, m]

        def replaced() -> list[Value]:
            rows = self.op("Squeeze", found, [0])
            new = function(*(self.op("Gather", value, rows) for value in inputs))
            return [self.op("ScatterND", base, self.op("Transpose", found), new)]

        return self.op(
            "If",
            self.op("Cast", self.op("Size", found), to=TensorProto.BOOL),
            then_branch=self._subgraph(replaced),
            else_branch=self._subgraph(lambda: [self.op("Identity", base)]),
        )

    def in_chunks(
        self, n_rows: int, dtype: np.dtype, function: Callable[..., Value], *inputs: Value
    ) -> Value:
        """Return `function` of the `inputs`, run on `n_rows` at a time to bound the memory."""
        number, goes_on, results = (self._new_name() for _ in range(3))
        element = helper.np_dtype_to_tensor_dtype(dtype)

        def step() -> list[Value]:
            start = self.op("Mul", number, [n_rows])
            end = self.op("Add", start, [n_rows])
            result = function(*(self.op("Slice", value, start, end) for value in inputs))
            return [self.op("Identity", goes_on), self.op("SequenceInsert", results, result)]

        body = self._subgraph(step)
        body.input.append(helper.make_tensor_value_info(number, TensorProto.INT64, []))
        body.input.append(helper.make_tensor_value_info(goes_on, TensorProto.BOOL, []))
        body.input.append(helper.make_tensor_sequence_value_info(results, element, None))
        length = self.op("Gather", self.op("Shape", inputs[0]), 0)
        n_chunks = self.op("Div", self.op("Add", length, n_rows - 1), n_rows)
        nothing = self.op("SequenceEmpty", dtype=element)
        parts = self.op("Loop", n_chunks, True, nothing, body=body)
        return self.op("ConcatFromSequence", parts, axis=0)

    def to_model(self) -> onnx.ModelProto:
        parts = self._nodes, "gmbtorch", self._inputs, self._outputs, self._constants
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, _ML_OPSET)]
        return helper.make_model(
            helper.make_graph(*parts),
            opset_imports=opsets,
            ir_version=_IR_VERSION,
            producer_name="gmbtorch",
        )

    def _new_name(self) -> Value:
        return f"{self._prefix}{next(self._numbers)}"

    def _subgraph(self, build: Callable[[], list[Value]]) -> GraphProto:
        """Return the nodes that `build` adds as a graph of their own, which sees outer values."""
        outer, self._nodes = self._nodes, []
        results = [ValueInfoProto(name=name) for name in build()]
        inner, self._nodes = self._nodes, outer
        return helper.make_graph(inner, self._new_name(), [], results)

    def _rename(self, graph: GraphProto, names: dict[str, Value]) -> None:
        """Rename every tensor: as in `names`, or else anew. Drop the notes that tracing left."""

        def renamed(name: str) -> Value:
            return names.setdefault(name, self._new_name())

        for tensor in (*graph.input, *graph.output, *graph.initializer):
            tensor.name = renamed(tensor.name)
            tensor.ClearField("metadata_props")
        graph.ClearField("value_info")
        for node in graph.node:
            node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
            # The notes hold stack traces, and so the paths of the exporting machine.
            for note in ("name", "doc_string", "metadata_props"):
                node.ClearField(note)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._rename(attribute.g, names)


def _describe(name: str, dtype: np.dtype, row_shape: Sequence[int]) -> ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element, ["rows", *row_shape])
