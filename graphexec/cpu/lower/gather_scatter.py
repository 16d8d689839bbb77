"""Gathers and scatters by tensors of indices."""

from graphexec._kernels.tensor.gather_scatter import Combine
from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, same_shape
from graphexec.ops.scatter import FlatIndex, Scatter, SumMessages, TakeAlong
from graphexec.ops.views import Walk, reshape, view
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.movement import around, require_plain_elements

_COMBINES = {
    "none": Combine.REPLACE,
    "add": Combine.ADD,
    "mul": Combine.MULTIPLY,
    "max": Combine.MAXIMUM,
    "min": Combine.MINIMUM,
}


def _indices(planner: CpuPlanner, indices: Value, axis: int, length: Dim) -> structs.Indices:
    outer, count, inner = around(indices.shape, axis).values()
    tensor = planner.tensor(reshape(indices.astype(INT64), (outer, count, inner)))
    return structs.Indices(
        data=tensor,
        outer=outer,
        count=count,
        inner=inner,
        outer_stride=tensor.strides[0],
        row_stride=tensor.strides[1],
        column_stride=tensor.strides[2],
        length=length,
    )


def _reach(x: Value, indices: Value, axis: int) -> Value:
    """The corner of `x` that `indices` can reach."""
    return view(x, [Walk(a, x.shape[a] if a == axis else n) for a, n in enumerate(indices.shape)])


def lower_take_along(planner: CpuPlanner, op: TakeAlong, call: Call) -> None:
    require_plain_elements(call)
    x, indices = call.inputs
    corner = _reach(x, indices, op.axis)
    matrices = reshape(corner, tuple(around(corner.shape, op.axis).values()))
    source = planner.laid_out(matrices, lambda tensor: tensor.has_contiguous_rows)
    arguments = structs.GatherItems(
        indices=_indices(planner, indices, op.axis, x.shape[op.axis]),
        x=source,
        outer_stride=source.strides[0],
        row_stride=source.strides[1],
        out=planner.result(call.outputs[0]),
        itemsize=x.dtype.itemsize,
    )
    planner.emit("gather", arguments)


def lower_scatter(planner: CpuPlanner, op: Scatter, call: Call) -> None:
    require_plain_elements(call)
    x, indices, updates = call.inputs
    if op.combine != "none" and x.dtype not in (FLOAT32, FLOAT64, INT32, INT64):
        raise Declined(f"no kernel to {op.combine} {x.dtype}")
    arguments = structs.ScatterItems(
        indices=_indices(planner, indices, op.axis, x.shape[op.axis]),
        updates=planner.dense(updates),
        itemsize=x.dtype.itemsize,
        floating=x.dtype in (FLOAT32, FLOAT64),
        combine=_COMBINES[op.combine],
    )
    corner = _reach(x, indices, op.axis)
    out = planner.result(call.outputs[0])
    planner.copy(planner.tensor(x), out)
    target = out if same_shape(corner.shape, x.shape) else planner.scratch(corner.type)
    if target is not out:
        planner.copy(out._replace(shape=corner.shape), target)
    planner.emit("scatter", arguments.replace(out=target))
    if target is not out:
        planner.copy(target, out._replace(shape=corner.shape))


def lower_sum_messages(planner: CpuPlanner, op: SumMessages, call: Call) -> None:
    x, targets, table, sources, *weights = call.inputs
    arguments = structs.SumMessages(
        nodes=x.shape[0],
        targets=planner.dense(targets.astype(INT64)),
        table=planner.dense(table),
        table_rows=table.shape[0],
        sources=planner.dense(sources.astype(INT64)),
        weights=planner.dense(weights[0]) if weights else None,
        edges=sources.size,
        heads=weights[0].shape[1] if weights else 1,
        features=x.shape[1],
    )
    original, out = planner.tensor(x), planner.result(call.outputs[0])
    planner.copy(original, out)
    planner.emit("sum messages", arguments.replace(out=out))


def lower_flat_index(planner: CpuPlanner, op: FlatIndex, call: Call) -> None:
    (indices,), (output,) = call.inputs, call.outputs
    arguments = structs.FlattenIndices(
        indices=planner.dense(indices.astype(INT64)),
        count=output.size,
        rank=len(op.shape),
        shape=op.shape,
        out=planner.result(output),
    )
    planner.emit("flat index", arguments)
