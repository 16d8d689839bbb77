"""Write a graph as a standard ONNX file."""

import itertools
import os
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphexec.errors import ArgumentError, FileError, UnsupportedError
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Constant, Input, Op, Sizes, as_tuple
from graphexec.ir.size import Atom, Dim, Size
from graphexec.onnx.export.rules import OPSET, OnnxOp, has_rule, lower, onnx_op
from graphexec.ops.formulas import maximum
from graphexec.ops.movement import concatenate
from graphexec.ops.views import Reshape, View, reshape, view

_MOST_INLINE_BYTES = 2**30  # protobuf stops at 2 GiB; larger weights go in a file beside the model


class _Lowered(Graph):
    """A graph in which each op turns into those of ONNX, except that views may wait to be merged."""

    def __init__(self, source: Graph, keeps_views: bool) -> None:
        super().__init__(source.scope)
        self._kept = (Input, Constant, OnnxOp, *((View, Reshape, Sizes) if keeps_views else ()))
        inputs = {name: self.add_input(name, value.type) for name, value in source.inputs.items()}
        renamed = source.replay(self, inputs, emit=self._emit)
        self.outputs = {name: renamed[value] for name, value in source.outputs.items()}

    def _emit(self, node: Node, op: Op, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, View):
            return [view(inputs[0], op.walks, op.starts)]
        return [reshape(inputs[0], op.shape)] if isinstance(op, Reshape) else self.apply(op, inputs)

    def apply(self, op: Op, inputs: Sequence[Value] = ()) -> tuple[Value, ...]:
        results = super().apply(op, inputs)
        op, inputs = results[0].op, results[0].node.inputs  # it may have been folded
        if isinstance(op, self._kept):
            return results
        if isinstance(op, Sizes):
            return (reshape(concatenate([self._measure(n) for n in op.elements]), op.shape).astype(op.dtype),)
        if has_rule(op):
            return lower(op, results, inputs)
        if op.is_composite:
            return as_tuple(op.expand(*inputs))
        raise UnsupportedError(f"{op.name} cannot be written as ONNX")

    def _measure(self, size: Dim) -> Value:
        """A size as a vector of one element, computed from the inputs' shapes."""
        if not isinstance(size, Size):
            return self.constant([size])
        terms = []
        for atoms, coefficient in size.terms:
            term, *factors = [
                *map(self._factor, atoms),
                *([self._measure(coefficient)] * (coefficient != 1 or not atoms)),
            ]
            for factor in factors:
                term = term * factor
            terms.append(term)
        return sum(terms[1:], terms[0])

    def _factor(self, atom: Atom) -> Value:
        if atom.kind != "symbol":
            operands = [self._measure(operand) for operand in atom.operands]
            return operands[0] // operands[1] if atom.kind == "quotient" else maximum(operands[0], 0)
        symbol = self.scope.symbol(atom.name, atom.sample)
        x = next(x for x in self.inputs.values() if symbol in x.shape)
        axis = x.shape.index(symbol)
        return onnx_op("Shape", self.constant([0]), x, start=axis, end=axis + 1)


def to_onnx(graph: Graph) -> onnx.ModelProto:
    if not graph.outputs:
        raise ArgumentError("the graph has no outputs; name one with Graph.output")
    graph = _Lowered(_Lowered(graph, keeps_views=True), keeps_views=False)
    declared = {**graph.inputs, **graph.outputs}
    names = {value: name for name, value in reversed(declared.items())}
    fresh = (name for number in itertools.count() if (name := f"v{number}") not in declared)
    nodes, weights = [], []
    for node in graph.live_nodes():
        results = [names[value] if value in names else names.setdefault(value, next(fresh)) for value in node.outputs]
        if isinstance(node.op, Constant):
            weights.append(numpy_helper.from_array(np.asarray(node.op.data.array(), order="C"), results[0]))
        elif isinstance(node.op, OnnxOp):
            operands = [names[value] for value in node.inputs]
            for place in node.op.omitted:
                operands.insert(place, "")
            nodes.append(helper.make_node(node.op.type, operands, results, **dict(node.op.attributes)))
    nodes += [helper.make_node("Identity", [names[x]], [name]) for name, x in graph.outputs.items() if names[x] != name]
    inputs, outputs = ([_info(*named) for named in ends.items()] for ends in (graph.inputs, graph.outputs))
    return helper.make_model_gen_version(
        helper.make_graph(nodes, "graph", inputs, outputs, weights),
        producer_name="graphexec",
        opset_imports=[helper.make_opsetid("", OPSET)],
    )


def _info(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = [n if isinstance(n, int) else str(n) for n in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    model = to_onnx(graph)
    large = sum(len(weight.raw_data) for weight in model.graph.initializer) > _MOST_INLINE_BYTES
    try:
        if large and os.path.exists(beside := f"{os.fspath(path)}.data"):
            os.remove(beside)  # onnx would append to it
        onnx.save(model, path, "protobuf", save_as_external_data=large, location=f"{os.path.basename(path)}.data")
    except OSError as error:
        raise FileError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
