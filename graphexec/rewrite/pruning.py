"""Compute only the rows that are read, as when a classifier takes one token of a transformer's last layer.

The request for a run of positions on an axis travels backwards through ops that treat positions apart, for as long
as all the readers of a value ask for the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, Shape, is_static, sample
from graphexec.ops.attention import Attention, Rotary
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.matmul import MatMul
from graphexec.ops.norms import RowOp
from graphexec.ops.views import Reshape, View, Walk, narrow
from graphexec.rewrite.shapes import axis_groups, long_axes

_LARGEST_PART = 3 / 4  # of an axis; rows that are cut from a batch no longer make one matrix


class Run(NamedTuple):
    axis: int
    start: Dim
    length: Dim


class Pruned(NamedTuple):
    """An op to apply in a node's place, and the run of each operand that it takes; None for all of it."""

    op: Op
    runs: Sequence[Run | None]


def prune_rows(graph: Graph) -> Graph:
    wanted: dict[Value, Run | None] = dict.fromkeys(graph.outputs.values())
    pruned: dict[Node, Pruned] = {}
    cut: set[Node] = set()  # nodes that now give only that
    for node in reversed(graph.live_nodes()):
        run = wanted.get(node.outputs[0])
        if run and (plan := _for_run(node, run)):
            cut.add(node)
            pruned[node] = plan
        elif isinstance(node.op, View) and (plan := _as_request(node.op, node.inputs[0])):
            pruned[node] = plan
        for index, operand in enumerate(node.inputs):
            request = pruned[node].runs[index] if node in pruned else None
            wanted[operand] = request if wanted.get(operand, request) == request else None

    def emit(target: Graph, node: Node, op: Op, operands: list[Value]) -> Sequence[Value]:
        if node in pruned:
            op, runs = pruned[node]
            operands = [
                x if run is None or old.node in cut else narrow(x, *run)
                for x, old, run in zip(operands, node.inputs, runs, strict=True)
            ]
        return target.apply(op, operands)

    return graph.rebuild(emit) if any(not isinstance(node.op, View | Reshape) for node in cut) else graph


def _as_request(op: View, x: Value) -> Pruned | None:
    """A view that stays within a run, as a view of that. Of several, it is the shortest."""
    moving = {walk.source: walk for walk in op.walks if walk.length != 1}
    walks = {axis: moving.get(axis, Walk(axis, 1)) for axis in long_axes(x.shape)}
    runs = [Run(axis, op.starts[axis], walk.length) for axis, walk in walks.items() if walk.step == 1]
    parts = [
        run for run in runs if run.length == 1 or 0 < sample(run.length) <= _LARGEST_PART * sample(x.shape[run.axis])
    ]
    if not parts:
        return None
    run = min(parts, key=lambda run: (run.length != 1, sample(run.length)))
    return Pruned(View(_replaced(op.starts, run.axis, 0), op.walks), [run])


def _for_run(node: Node, run: Run) -> Pruned | None:
    """How to compute just `run` of a node's result, if that takes less than all of its operands."""
    op = node.op
    result = node.outputs[0]
    from_end = run.axis - result.ndim

    def aligned(x: Value) -> Run | None:
        return run._replace(axis=x.ndim + from_end) if x.ndim >= -from_end and x.shape[from_end] != 1 else None

    if isinstance(op, Elementwise) or (isinstance(op, RowOp | Rotary) and from_end < -1):
        return Pruned(op, [aligned(x) for x in node.inputs])
    if isinstance(op, MatMul) and from_end == -2:
        return Pruned(op, [run._replace(axis=node.inputs[0].ndim - 2), None])
    if isinstance(op, MatMul) and from_end == -1 and node.inputs[1].data and is_static(run):
        return Pruned(op, [None, run._replace(axis=node.inputs[1].ndim - 1)])
    if isinstance(op, Attention) and from_end == -2:
        return Pruned(op, [run, None, None, *map(aligned, node.inputs[3:])])
    if isinstance(op, Reshape):
        for old, new in axis_groups(node.inputs[0].shape, op.shape):
            if new == (run.axis,) and len(old) == 1:
                return Pruned(Reshape(_replaced(op.shape, run.axis, run.length)), [run._replace(axis=old[0])])
    if isinstance(op, View):
        walks = tuple(Walk(axis, length) for axis, length in enumerate(_replaced(result.shape, run.axis, run.length)))
        part = View(_replaced((0,) * result.ndim, run.axis, run.start), walks)
        return _as_request(part.after(op), node.inputs[0])
    return None


def _replaced(sizes: Shape, axis: int, size: Dim) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])
