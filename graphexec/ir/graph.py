"""A DAG of ops. Adding a node infers its type, folds what is constant and reuses what exists."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphexec.errors import ArgumentError, UnsupportedError
from graphexec.ir.data import SMALL, Data
from graphexec.ir.dtypes import INT64, Array, DType, TensorType
from graphexec.ir.op import Constant, Input, Op, Sizes, as_tuple
from graphexec.ir.size import Dim, Scope, Size, is_static, product, resolve, sample
from graphexec.ir.value import MOST_SYMBOLIC_ELEMENTS, Node, Value

if TYPE_CHECKING:
    import networkx as nx
    from numpy.typing import ArrayLike

__all__ = ["Graph", "Node", "Origin", "Value"]

HIGHEST_RANK = 32  # some of NumPy's functions take no more
_LARGEST_GROWTH = 16  # folding may widen 4-bit weights to float32, but not spell out a broadcast


class Origin(NamedTuple):
    """A node of the user's own model, which errors and profiles speak of."""

    name: str
    op: str

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"


class Graph:
    simplifies = True  # whether builder functions may reach past a view to its operand

    def __init__(self, scope: Scope | None = None) -> None:
        self.scope = scope or Scope()
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.origin: tuple[Origin, ...] = ()  # given to each new node
        self._nodes: list[Node] = []
        self._results: dict[tuple[object, ...], tuple[Value, ...]] = {}

    def add_input(self, name: str, type_: TensorType) -> Value:
        self.inputs[name] = self.apply(Input(name, type_))[0]
        return self.inputs[name]

    def constant(self, contents: ArrayLike | Data, dtype: DType | None = None) -> Value:
        """A constant. Anything but `Data` is copied."""
        return self.apply(Constant(contents if isinstance(contents, Data) else Data(np.array(contents, dtype))))[0]

    def sizes(self, elements: Dim | Sequence[Dim] | Array, dtype: DType = INT64) -> Value:
        """An integer tensor of sizes."""
        array = np.array(elements, object)
        flat = tuple(resolve(size) if isinstance(size, Size) else int(size) for size in array.flat)
        return self.apply(Sizes(flat, array.shape, dtype))[0]

    def apply(self, op: Op, inputs: Sequence[Value] = ()) -> tuple[Value, ...]:
        key = (op, *map(id, inputs))
        results = self._results.get(key)
        if results is None:
            is_known = True
            for value in inputs:
                if value.graph is not self:
                    raise ArgumentError(f"{op.name}: the operands belong to different graphs")
                is_known &= type(value.op) in (Constant, Sizes)
            types = as_tuple(op.infer(*inputs))
            for type_ in types:
                if len(type_.shape) > HIGHEST_RANK:
                    raise UnsupportedError(f"a tensor has {len(type_.shape)} dimensions; the most is {HIGHEST_RANK}")
            results = self._fold(op, inputs, types) if is_known and op.folds else None
            if results is None:
                self._nodes.append(Node(self, op, tuple(inputs), types))
                results = self._nodes[-1].outputs
            self._results[key] = results
        return results

    def _fold(self, op: Op, inputs: Sequence[Value], types: tuple[TensorType, ...]) -> tuple[Value, ...] | None:
        if not all(is_static(type_.shape) for type_ in types):
            return None
        count = sample(product(types[0].shape))
        operands = tuple(value.data for value in inputs if value.data)
        if len(operands) == len(inputs) and op.is_static:
            if count > max(SMALL, _LARGEST_GROWTH * sum(operand.size for operand in operands)):
                return None
            if len(types) == 1:
                return (self.constant(Data.folded(op, operands, types[0])),)
            return tuple(self.constant(Data(array)) for array in op.evaluate(*(data.array() for data in operands)))
        if inputs and count <= MOST_SYMBOLIC_ELEMENTS and types[0].dtype.kind in "biu" and op.is_static:
            elements = [array for value in inputs if (array := value.elements) is not None]
            if len(elements) == len(inputs) and (result := op.fold_sizes(*elements)) is not None:
                return (self.sizes(result, types[0].dtype),)
        return None

    def live_nodes(self, roots: Iterable[Value] | None = None) -> list[Node]:
        """The nodes that `roots` (by default, the outputs) depend on, each after its inputs."""
        needed = {value.node for value in (self.outputs.values() if roots is None else roots)}
        for node in reversed(self._nodes):
            if node in needed:
                needed.update([value.node for value in node.inputs])
        return [node for node in self._nodes if node in needed]

    def nodes_on(self, operands: Sequence[Value]) -> list[Node]:
        """The live nodes whose inputs begin with these."""
        wanted = [*map(id, operands)]
        return [node for node in self.live_nodes() if [*map(id, node.inputs[: len(wanted)])] == wanted]

    def dag(self) -> nx.DiGraph:
        """The live nodes, with an edge from each to those that read it."""
        import networkx as nx  # it is slow to import, and a model loads and runs without it

        nodes = self.live_nodes()
        dag = nx.DiGraph()
        dag.add_nodes_from(nodes)
        dag.add_edges_from((value.node, node) for node in nodes for value in node.inputs)
        return dag

    def readers(self) -> dict[Value, list[Node | None]]:
        """For each live value, one entry for each use: the reading node, or None for an output of the graph."""
        nodes = self.live_nodes()
        readers: dict[Value, list[Node | None]] = {value: [] for node in nodes for value in node.outputs}
        for node in nodes:
            for value in node.inputs:
                readers[value].append(node)
        for value in self.outputs.values():
            readers[value].append(None)
        return readers

    def replay(
        self,
        target: Graph,
        inputs: dict[str, Value],
        roots: Iterable[Value] | None = None,
        map_size: Callable[[Size], Dim] = resolve,
        emit: Callable[[Node, Op, list[Value]], Sequence[Value]] | None = None,
    ) -> dict[Value, Value]:
        """Apply the live nodes again in `target`, and return each old value's new one.

        `emit(old node, its op with sizes mapped, new inputs)` may build something else in a node's place.
        """
        renamed = {self.inputs[name]: value for name, value in inputs.items()}
        outer = target.origin
        mapped = functools.cache(lambda op: op.map_sizes(map_size))  # layers repeat their ops
        for node in self.live_nodes(roots):
            if type(node.op) is not Input:
                target.origin = node.origin or outer
                op = node.op if node.op.is_static else mapped(node.op)
                operands = [renamed[value] for value in node.inputs]
                results = emit(node, op, operands) if emit else target.apply(op, operands)
                renamed.update(zip(node.outputs, results, strict=True))
        target.origin = outer
        return renamed

    def blank(self) -> Graph:
        """A graph with the same inputs, in the fewest symbols, and nothing else."""
        graph = Graph(self.scope)
        for name, value in self.inputs.items():
            graph.add_input(name, TensorType(value.dtype, tuple(map(resolve, value.shape))))
        return graph

    def rebuild(self, emit: Callable[[Graph, Node, Op, list[Value]], Sequence[Value]] | None = None) -> Graph:
        """One pass: a new graph of what the outputs need. `emit` is `replay`'s, with the new graph first."""
        graph = self.blank()
        renamed = self.replay(graph, graph.inputs, emit=(lambda *node: emit(graph, *node)) if emit else None)
        graph.outputs = {name: renamed[value] for name, value in self.outputs.items()}
        return graph

    def discard(self) -> None:
        """Break the cycles of a graph that nothing will read again, so that it is freed now and not by a collection."""
        for node in self._nodes:
            del node.outputs
        vars(self).clear()
