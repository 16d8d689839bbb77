"""An ONNX model as a Source."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphexec.errors import ArgumentError, UnsupportedError
from graphexec.ir.graph import Graph, Value
from graphexec.onnx.control_flow.flow import Flow
from graphexec.onnx.file.document import Document
from graphexec.onnx.interning import with_tables
from graphexec.onnx.registry import OPERATORS
from graphexec.onnx.tracer import trace_outputs


class OnnxSource:
    def __init__(self, document: Document) -> None:
        document = with_tables(document)
        _require_support(document)
        self.document = document
        self.inputs = [declared.tensor for declared in document.inputs]
        self.outputs = [declared.tensor for declared in document.outputs]
        self.flow = Flow(document.body, {info.name for info in self.inputs if info.dtype.hasobject})

    @property
    def is_one_segment(self) -> bool:
        """Whether it can be traced whole."""
        declared = [*self.document.inputs, *self.document.outputs]
        return self.flow.is_one_segment and all(item.is_tensor for item in declared)

    def require_values(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.document.body.producers and name not in self.document.body.inputs:
                raise ArgumentError(f"the model has no value called {name!r}")

    def trace(self, graph: Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        values: dict[str, Any] = dict(graph.inputs)
        self.require_values(outputs)
        return trace_outputs(graph, self.document.body.producers, values, outputs)


def _require_support(document: Document) -> None:
    missing = set()
    nodes = list(document.body.all_nodes())
    bodies = [document.body, *(body for node in nodes for body in node.subgraphs.values())]
    read = {name for node in nodes for name in node.inputs}.union(*(body.outputs for body in bodies))
    for node in nodes:
        if node.operator not in OPERATORS:
            missing.add(node.operator)
        else:
            OPERATORS[node.operator].check_attributes(node)
            missing |= {f"{node.operator} with {name}" for name in OPERATORS[node.operator].unsupported(node, read)}
    if missing:
        raise UnsupportedError(
            f"the model uses operators that are not supported: {', '.join(map(repr, sorted(missing)))}"
        )
