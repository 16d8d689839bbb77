"""Where the parts of each concatenation would best be written: in their slices of its result."""

from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import product, sample
from graphexec.ops.movement import Concat
from graphexec.plan.tensor import Buffer, Tensor

_SHORTEST_RUN = 64  # bytes; with less than a cache line, each part would move all the others' lines too


def places_in_concats(graph: Graph) -> dict[Value, Tensor]:
    """A part of several goes to the last. In a dense block that is the longest, and the others are its beginnings."""
    places: dict[Value, Tensor] = {}
    for node in reversed(graph.live_nodes()):
        if isinstance(node.op, Concat):
            (result,), axis = node.outputs, node.op.axis
            whole = places.setdefault(result, Tensor.dense(Buffer(result.type.nbytes), result.type))
            for part, place in zip(node.inputs, whole.split(axis, [x.shape[axis] for x in node.inputs]), strict=True):
                if sample(product(part.shape[axis:])) * part.dtype.itemsize >= _SHORTEST_RUN:
                    places.setdefault(part, place._replace(shape=part.shape))
    return places
