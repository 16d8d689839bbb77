"""The graph that users build by hand, and how it becomes the source of a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphexec.builder import sizes
from graphexec.builder.dag import build_from, to_networkx
from graphexec.builder.named_graph import NamedGraph
from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import graph as ir
from graphexec.ir import size
from graphexec.ir.callers import by_spelling
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ir.source import TensorInfo
from graphexec.pickling import stamped

if TYPE_CHECKING:
    import networkx as nx


class Graph(NamedGraph):
    """A network under construction: declare inputs, compute with them as with arrays, and name the outputs."""

    @by_spelling
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a standard ONNX file."""
        from graphexec.onnx.export.writer import save  # imports onnx, which is slow

        save(self, path)

    def to_networkx(self) -> nx.MultiDiGraph:
        """The inputs, the outputs and what lies between, in the form that `from_networkx` reads."""
        return to_networkx(self.inputs, self.outputs, self.scope.requirements())

    @staticmethod
    def from_networkx(dag: nx.DiGraph) -> Graph:
        """With no "output" node, the nodes that nothing reads are the outputs."""
        graph = Graph()
        build_from(dag, graph)
        return graph

    def __reduce__(self) -> tuple[Any, ...]:
        return stamped(Graph.from_networkx, self.to_networkx())

    def __repr__(self) -> str:
        def listed(values: Mapping[str, Value]) -> str:
            return ", ".join(f"{name}: {value.type}" for name, value in values.items())

        return f"<Graph ({listed(self.inputs)}) -> ({listed(self.outputs)})>"

    def _repr_svg_(self) -> str:
        """How a notebook shows the graph."""
        from graphexec.ir.drawing import draw  # only notebooks pay for importing it

        return draw(self)


def _info(name: str, value: Value) -> TensorInfo:
    return TensorInfo(name, value.dtype, tuple(n if isinstance(n, int) else str(n) for n in value.shape))


class GraphSource:
    """A graph as it stands. What is added to it afterwards does not reach the model."""

    def __init__(self, graph: Graph) -> None:
        if not graph.outputs:
            raise ArgumentError("the graph has no outputs; name one with Graph.output")
        self._graph = graph
        self._results = dict(graph.outputs)
        self._requirements = graph.scope.requirements()
        self.inputs = [_info(*named) for named in graph.inputs.items()]
        self.outputs = [_info(*named) for named in graph.outputs.items()]

    @by_spelling
    def trace(self, graph: ir.Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        for name in outputs:
            if name not in self._results:
                raise ArgumentError(f'the graph has no output "{name}"; it has {", ".join(self._results)}')
        actual = self._bind(graph.inputs)
        sizes.check(self._requirements, actual)
        renamed = self._graph.replay(
            graph,
            graph.inputs,
            [self._results[name] for name in outputs],
            lambda length: size.resolve(size.substitute(length, lambda symbol: actual[symbol.name])),
        )
        return {name: renamed[self._results[name]] for name in outputs}

    def __reduce__(self) -> tuple[Any, ...]:
        inputs = {info.name: self._graph.inputs[info.name] for info in self.inputs}
        return _source_of, (to_networkx(inputs, self._results, self._requirements),)

    def _bind(self, given: Mapping[str, Value]) -> dict[str, Dim]:
        """The size behind each name, on which the inputs must agree."""
        actual: dict[str, Dim] = {}
        first_in: dict[str, str] = {}
        for name, dtype, declared in self.inputs:
            shape = given[name].shape
            for label, length in zip(declared or (), shape, strict=True):
                if isinstance(label, str) and not size.equal(actual.setdefault(label, length), length):
                    raise ShapeError(
                        f'input "{name}": expected {dtype} of shape {self._graph.inputs[name].shape} with {label} ='
                        f' {size.sample(actual[label])} as in "{first_in[label]}",'
                        f" got {dtype} of shape {tuple(map(size.sample, shape))}"
                    )
                first_in.setdefault(str(label), name)
        return actual


def _source_of(dag: nx.DiGraph) -> GraphSource:
    return GraphSource(Graph.from_networkx(dag))
