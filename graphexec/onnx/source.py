"""An ONNX model as a Source."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphexec.errors import ArgumentError, UnsupportedError
from graphexec.ir.graph import Graph, Value
from graphexec.onnx.document import Document
from graphexec.onnx.registry import OPERATORS
from graphexec.onnx.tracer import trace_values


class OnnxSource:
    def __init__(self, document: Document) -> None:
        _require_support(document)
        self.document = document
        self.inputs = [declared.tensor for declared in document.inputs]
        self.outputs = [declared.tensor for declared in document.outputs]

    def trace(self, graph: Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        values: dict[str, Any] = dict(graph.inputs)
        for name in outputs:
            if name not in values and name not in self.document.body.producers:
                raise ArgumentError(f"the model has no value called {name!r}")
        trace_values(graph, self.document.body.producers, values, outputs)
        return {name: values[name] for name in outputs}


def _require_support(document: Document) -> None:
    missing = set()
    for node in document.body.all_nodes():
        if node.operator not in OPERATORS:
            missing.add(node.operator)
        elif node.attributes:
            missing |= {f"{node.operator} with {name}" for name in OPERATORS[node.operator].unknown_attributes(node)}
    if missing:
        raise UnsupportedError(
            f"the model uses operators that are not supported: {', '.join(map(repr, sorted(missing)))}"
        )
