"""An ONNX model as a Source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphexec.errors import ArgumentError
from graphexec.ir.data import Data
from graphexec.ir.source import TensorInfo
from graphexec.onnx.file.document import Document

if TYPE_CHECKING:
    from graphexec.disk_cache.shelf import Shelf
    from graphexec.ir.graph import Graph, Value
    from graphexec.onnx.control_flow.flow import Flow

_WORTH_SHARING = 4 << 20  # bytes of weights


class OnnxSource:
    """The operators are imported only where they are used, since a model from the cache may run without them."""

    shelf: Shelf | None = None
    variant = ""

    def __init__(self, document: Document) -> None:
        from graphexec.onnx.control_flow.vectorise import with_scans_vectorised
        from graphexec.onnx.interning import with_tables
        from graphexec.onnx.support import require_support

        document = with_scans_vectorised(with_tables(document))
        require_support(document)
        self.document = document
        self.interface = document  # for all but its body
        self.flow = self._flow_of(document)
        declared = [*document.inputs, *document.outputs]
        self.is_one_segment = self.flow.is_one_segment and all(item.is_tensor for item in declared)

    @property
    def inputs(self) -> list[TensorInfo]:
        return [declared.tensor for declared in self.interface.inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [declared.tensor for declared in self.interface.outputs]

    @property
    def is_worth_preparing(self) -> bool:
        """Before a fork. That may take a run on made-up inputs, which must end, and draw on no seed."""
        nodes = list(self.document.body.all_nodes())
        if not self.is_one_segment and any(
            node.op_type == "Loop" or "seed" in node.attributes or node.generator for node in nodes
        ):
            return False
        constants = (value for node in nodes for value in node.attributes.values() if isinstance(value, Data))
        return sum(data.size * data.dtype.itemsize for data in constants) >= _WORTH_SHARING

    def require_values(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.document.body.producers and name not in self.document.body.inputs:
                raise ArgumentError(f"the model has no value called {name!r}")

    def trace(self, graph: Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        import graphexec.onnx.operators  # noqa: F401  # fills the registry, which a model from the cache has not needed
        from graphexec.onnx.tracer import trace_outputs

        values: dict[str, Any] = dict(graph.inputs)
        self.require_values(outputs)
        return trace_outputs(graph, self.document.body.producers, values, outputs)

    def _flow_of(self, document: Document) -> Flow:
        from graphexec.onnx.control_flow.flow import Flow

        return Flow(document.body, {info.name for info in self.inputs if info.dtype.hasobject})

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxSource, (self.document,)
