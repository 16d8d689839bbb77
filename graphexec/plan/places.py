"""Where values would best be written, so that a concatenation or an output needs no copy."""

import functools
import math

from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.size import product, sample
from graphexec.ops.movement import Concat, Pad
from graphexec.ops.views import Reshape, View
from graphexec.plan.tensor import Buffer, Tensor

_SHORTEST_RUN = 64  # bytes; with less than a cache line, each part would move all the others' lines too


def places_in_concats(graph: Graph) -> dict[Value, Tensor]:
    """A part of several goes to the last. In a dense block that is the longest, and the others are its beginnings.

    Padding after each row is a concatenation too.
    """
    places: dict[Value, Tensor] = {}
    for node in reversed(graph.live_nodes()):
        if isinstance(node.op, Concat):
            (result,) = node.outputs
            axis = node.op.axis
            whole = places.setdefault(result, Tensor.dense(Buffer(result.type.nbytes), result.type))
            for part, place in zip(node.inputs, whole.split(axis, [x.shape[axis] for x in node.inputs]), strict=True):
                if sample(product(part.shape[axis:])) * part.dtype.itemsize >= _SHORTEST_RUN:
                    places.setdefault(part, place._replace(shape=part.shape))
        elif isinstance(node.op, Reshape) and node.outputs[0] in places:
            if reshaped := places[node.outputs[0]].reshape(node.inputs[0].shape):
                places.setdefault(node.inputs[0], reshaped)
        elif _lengthens_rows(node):
            x, result = node.inputs[0], node.outputs[0]
            whole = places.setdefault(result, Tensor.dense(Buffer(result.type.nbytes), result.type))
            places.setdefault(x, whole._replace(shape=x.shape))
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


def padded_for_outputs(graph: Graph, places: dict[Value, Tensor]) -> dict[Value, Value]:
    """For each value that has one of these places once zeros are put after its rows, that padded value."""
    pads = [value for value in places if _lengthens_rows(value.node) and _is_zero(value.node.inputs[1].scalar)]
    readers = graph.readers() if pads else {}
    return {x: padded for padded in pads if len(readers[x := padded.node.inputs[0]]) == 1}


def _lengthens_rows(node: Node) -> bool:
    widths = [width for pair in node.op.widths for width in pair] if isinstance(node.op, Pad) else []
    return bool(widths) and all(width == 0 for width in widths[:-1])


def _is_zero(number: float | None) -> bool:
    return number == 0 and math.copysign(1, number) > 0
