"""Run a graph in NumPy, op by op. This is what every kernel and rewrite must agree with."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphexec.ir.dtypes import Array, TensorType
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ir.size import Atom, Size, sample, substitute


def evaluate(graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
    known: dict[Atom, int] = {}
    for name, value in graph.inputs.items():
        for size, actual in zip(value.shape, feeds[name].shape, strict=True):
            if isinstance(size, Size) and len(size.terms) == 1:
                known[size.terms[0][0][0]] = actual

    def actual_size(size: Size) -> int:
        return sample(substitute(size, lambda symbol: known.get(symbol, symbol.sample)))

    arrays: dict[Value, Array] = {value: feeds[name] for name, value in graph.inputs.items()}
    readers = graph.readers()
    for node in graph.live_nodes():
        if node.outputs[0] not in arrays:
            results = node.op.map_sizes(actual_size).evaluate(*(arrays[value] for value in node.inputs))
            for value, result in zip(node.outputs, results, strict=True):
                arrays[value] = np.asarray(result, value.dtype)
        for value in node.inputs:
            if readers[value][-1] is node:
                arrays.pop(value, None)
    return {name: arrays[value] for name, value in graph.outputs.items()}


def evaluate_expansion(op: Op, arrays: Sequence[Array]) -> tuple[Array, ...]:
    graph = Graph()
    feeds = {str(index): array for index, array in enumerate(arrays)}
    inputs = [graph.add_input(name, TensorType(array.dtype, array.shape)) for name, array in feeds.items()]
    graph.outputs = {str(index): value for index, value in enumerate(as_tuple(op.expand(*inputs)))}
    return tuple(evaluate(graph, feeds).values())
