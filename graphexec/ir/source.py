"""What a model is compiled from: anything that can build its graph for given inputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from graphexec.ir.dtypes import DType, TensorType
from graphexec.ir.graph import Graph, Value


class TensorInfo(NamedTuple):
    """An input or output as declared. A size that varies is its name or None; so is a shape of unknown rank."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None


class Source(Protocol):
    """An ONNX file or a hand-built graph. It is traced once for each plan, at the sizes that the plan first meets.

    For its plans to be kept on disk, a model's source has a `shelf` in the cache. Each source that is derived from it
    then has a `variant`: a string that tells it from the others.
    """

    @property
    def inputs(self) -> Sequence[TensorInfo]: ...

    @property
    def outputs(self) -> Sequence[TensorInfo]: ...

    def trace(self, graph: Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        """Build the values called `outputs` in `graph`, which already has the inputs."""
        ...


def trace(source: Source, shapes: Sequence[tuple[int, ...]], outputs: Sequence[str]) -> Graph:
    """The graph of `source` with `shapes` as samples. Each varying input axis gets a symbol of its own."""
    graph = Graph()
    for info, shape in zip(source.inputs, shapes, strict=True):
        declared = (None,) * len(shape) if info.shape is None else info.shape
        sizes = tuple(
            size if isinstance(size, int) else graph.scope.symbol(f"{info.name}[{axis}]", actual)
            for axis, (size, actual) in enumerate(zip(declared, shape, strict=True))
        )
        graph.add_input(info.name, TensorType(info.dtype, sizes))
    graph.outputs = dict(source.trace(graph, outputs))
    return graph
