"""Where values would best be written, so that a concatenation or an output needs no copy."""

import functools

from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import product, sample
from graphexec.ops.movement import Concat
from graphexec.ops.views import Reshape, View
from graphexec.plan.tensor import Buffer, Tensor

_SHORTEST_RUN = 64  # bytes; with less than a cache line, each part would move all the others' lines too


def places_in_concats(graph: Graph) -> dict[Value, Tensor]:
    """A part of several goes to the last. In a dense block that is the longest, and the others are its beginnings."""
    places: dict[Value, Tensor] = {}
    for node in reversed(graph.live_nodes()):
        if isinstance(node.op, Concat):
            (result,) = node.outputs
            axis = node.op.axis
            whole = places.setdefault(result, Tensor.dense(Buffer(result.type.nbytes), result.type))
            for part, place in zip(node.inputs, whole.split(axis, [x.shape[axis] for x in node.inputs]), strict=True):
                if sample(product(part.shape[axis:])) * part.dtype.itemsize >= _SHORTEST_RUN:
                    places.setdefault(part, place._replace(shape=part.shape))
    return places


def places_in_outputs(graph: Graph) -> dict[Value, Tensor]:
    """For each value that is only transposed into an output. If it is reshaped first, its place has that shape."""
    places: dict[Value, Tensor] = {}
    readers = functools.cache(graph.readers)
    for output in graph.outputs.values():
        if isinstance(output.op, View) and (order := output.op.permutation((x := output.node.inputs[0]).shape)):
            source = x.node.inputs[0] if isinstance(x.op, Reshape) else x
            if all(len(readers()[value]) == 1 for value in (output, x, source)):
                places[source] = Tensor.dense(Buffer(x.type.nbytes), x.type, order)
    return places
