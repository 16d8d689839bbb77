"""Compute only the row that is read, as when a classifier takes one token of a transformer's last layer.

The request for one position of an axis travels backwards through ops that treat positions apart, for as long
as all the readers of a value ask for the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, Shape
from graphexec.ops.attention import Attention, Rotary
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.matmul import MatMul
from graphexec.ops.norms import RowOp
from graphexec.ops.views import Reshape, View, Walk, narrow
from graphexec.rewrite.shapes import axis_groups, long_axes


class Row(NamedTuple):
    axis: int
    position: Dim


class Pruned(NamedTuple):
    """An op to apply in a node's place, and the row of each operand that it takes; None for all of it."""

    op: Op
    rows: Sequence[Row | None]


def prune_rows(graph: Graph) -> Graph:
    wanted: dict[Value, Row | None] = dict.fromkeys(graph.outputs.values())
    pruned: dict[Node, Pruned] = {}
    cut: set[Node] = set()  # nodes that now give one row
    for node in reversed(graph.live_nodes()):
        row = wanted.get(node.outputs[0])
        if row and (plan := _for_row(node, row)):
            cut.add(node)
            pruned[node] = plan
        elif isinstance(node.op, View) and (plan := _as_request(node.op, node.inputs[0])):
            pruned[node] = plan
        for index, operand in enumerate(node.inputs):
            request = pruned[node].rows[index] if node in pruned else None
            wanted[operand] = request if wanted.get(operand, request) == request else None

    def emit(target: Graph, node: Node, op: Op, operands: list[Value]) -> Sequence[Value]:
        if node in pruned:
            op, rows = pruned[node]
            operands = [
                x if row is None or old.node in cut else narrow(x, row.axis, row.position, 1)
                for x, old, row in zip(operands, node.inputs, rows, strict=True)
            ]
        return target.apply(op, operands)

    return graph.rebuild(emit) if any(not isinstance(node.op, View | Reshape) for node in cut) else graph


def _as_request(op: View, x: Value) -> Pruned | None:
    """A view that stays at one position of an axis, as a view of that row."""
    moving = {walk.source for walk in op.walks if walk.length != 1}
    for axis in long_axes(x.shape):
        if axis not in moving:
            return Pruned(View(_replaced(op.starts, axis, 0), op.walks), [Row(axis, op.starts[axis])])
    return None


def _for_row(node: Node, row: Row) -> Pruned | None:
    """How to compute just `row` of a node's result, if that takes less than all of its operands."""
    op = node.op
    result = node.outputs[0]
    from_end = row.axis - result.ndim

    def aligned(x: Value) -> Row | None:
        return Row(x.ndim + from_end, row.position) if x.ndim >= -from_end and x.shape[from_end] != 1 else None

    if isinstance(op, Elementwise) or (isinstance(op, RowOp | Rotary) and from_end < -1):
        return Pruned(op, [aligned(x) for x in node.inputs])
    if isinstance(op, MatMul) and from_end == -2:
        return Pruned(op, [row._replace(axis=node.inputs[0].ndim - 2), None])
    if isinstance(op, Attention) and from_end == -2:
        return Pruned(op, [row, None, None, *map(aligned, node.inputs[3:])])
    if isinstance(op, Reshape):
        for old, new in axis_groups(node.inputs[0].shape, op.shape):
            if new == (row.axis,) and len(old) == 1:
                return Pruned(Reshape(_replaced(op.shape, row.axis, 1)), [Row(old[0], row.position)])
    if isinstance(op, View):
        walks = tuple(Walk(axis, length) for axis, length in enumerate(_replaced(result.shape, row.axis, 1)))
        one_row = View(_replaced((0,) * result.ndim, row.axis, row.position), walks)
        return _as_request(one_row.after(op), node.inputs[0])
    return None


def _replaced(sizes: Shape, axis: int, size: Dim) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])
