"""From a graph to a model."""

from graphexec.builder.graph import Graph, GraphSource
from graphexec.errors import DTypeError
from graphexec.model import Model
from graphexec.plan.device import Precision


def compile(graph: Graph, device: str = "cpu", precision: Precision = "float32", threads: int | None = None) -> Model:
    """The options are those of `load`."""
    if not isinstance(graph, Graph):
        raise DTypeError(f"compile takes a Graph, got {type(graph).__name__}; use load for a file, jit for a function")
    return Model(GraphSource(graph), device, precision, threads)
