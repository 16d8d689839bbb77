"""Elementwise groups, and the ops that only move elements."""

from graphexec.cpu import structs
from graphexec.cpu.chain import chain as chains
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import INT32, INT64
from graphexec.ir.op import Sizes
from graphexec.ir.size import product, sample
from graphexec.ops.elementwise import Elementwise, astype, cast
from graphexec.ops.functional.counting import Triangle
from graphexec.ops.fused import Fused, Link
from graphexec.ops.movement import Concat, Iota, Take, iota
from graphexec.ops.views import reshape
from graphexec.plan.lowering import Call, takes_post_ops
from graphexec.plan.movement import lower_concat
from graphexec.plan.tensor import Tensor

_SHORTEST_JOINED = 16  # elements of a part's row


@takes_post_ops
def lower_elementwise(planner: CpuPlanner, op: Fused, call: Call) -> None:
    chains.check(op.chain, [operand.dtype for operand in call.operands])
    operands = [planner.tensor(operand) for operand in call.operands]
    target = planner.placed_result(call.outputs[0])
    for operand in operands:
        is_only_view = all(other.buffer is not operand.buffer or other == operand for other in operands)
        if is_only_view and operand.buffer.home == "arena" and operand._replace(buffer=target.buffer) == target:
            target.may_replace(operand)
            break
    chains.emit_map(planner, "elementwise", op.chain, operands, target)


def lower_join(planner: CpuPlanner, op: Concat, call: Call) -> None:
    """One step for all the parts, if they are inputs or constants. Others may have been made in their places."""
    (output,) = call.outputs
    parts = list(map(planner.tensor, call.inputs))
    rows = product(output.shape[: op.axis])
    matrices = [part.reshape((rows, product(part.shape[op.axis :]))) for part in parts]
    joined = [
        structs.Joined(data=x, row_stride=x.strides[0] * x.dtype.itemsize, row_size=x.shape[1] * x.dtype.itemsize)
        for x in matrices
        if x and x.has_contiguous_rows and x.buffer.home != "arena" and sample(x.shape[1]) >= _SHORTEST_JOINED
    ]
    may_be_neighbours = len({part.buffer for part in parts}) == 1
    if len(joined) < len(parts) or may_be_neighbours or output.dtype.hasobject:
        lower_concat(planner, op, call)
        return
    row_size = product(output.shape[op.axis :]) * output.dtype.itemsize
    out = planner.result(output)
    planner.emit("copy", structs.Join(parts=joined, count=len(parts), rows=rows, row_size=row_size, out=out))


def lower_take(planner: CpuPlanner, op: Take, call: Call) -> None:
    x, indices = call.inputs
    indices = indices if indices.dtype == INT32 else astype(indices, INT64)
    source, listed = planner.dense(x), planner.tensor(reshape(indices, indices.size))
    outer, inner = product(x.shape[: op.axis]), product(x.shape[op.axis + 1 :])

    def slices(place: Tensor) -> Tensor | None:
        matrix = place.reshape((outer * indices.size, inner))
        return matrix if matrix and matrix.has_contiguous_rows else None

    out = planner.placed_result(call.outputs[0], slices)
    matrix = slices(out)
    arguments = structs.Take(
        x=source,
        indices=listed,
        index_bytes=indices.dtype.itemsize,
        index_stride=listed.strides[0],
        out=out,
        out_stride=(matrix.strides[0] if matrix else inner) * x.dtype.itemsize,
        outer=outer,
        length=x.shape[op.axis],
        count=indices.size,
        slice_bytes=inner * x.dtype.itemsize,
    )
    planner.emit("take", arguments)


def lower_iota(planner: CpuPlanner, op: Iota, call: Call) -> None:
    planner.emit("iota", structs.Iota(out=planner.result(call.outputs[0]), count=op.count))


def lower_triangle(planner: CpuPlanner, op: Triangle, call: Call) -> None:
    """Each row is the one before it moved along, so all are windows on one line."""
    (k,), (output,) = call.inputs, call.outputs
    line = planner.dense(iota(k.graph, op.rows + op.columns) - op.rows <= k)
    planner.alias(output, line._replace(shape=output.shape, strides=(-1, 1), offset=line.offset + op.rows))


def lower_sizes(planner: CpuPlanner, op: Sizes, call: Call) -> None:
    (output,) = call.outputs
    if op.dtype == INT64:
        planner.emit("sizes", structs.Iota(out=planner.result(output), count=len(op.elements), instead=op.elements))
    else:
        wide = output.graph.apply(Sizes(op.elements, op.shape, INT64))[0]
        narrow = Fused(None, 0, (Link(Elementwise(cast, op.dtype), (0,)),))  # a bare cast would fold back into `op`
        chains.check(narrow.chain, [INT64])
        planner.alias(output, planner.tensor(narrow(wide)))
