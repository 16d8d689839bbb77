"""Reductions: one run of neighbouring axes at a time, in the order in which the axes lie in memory."""

import itertools

from graphexec._kernels.reduce import Combination
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import BOOL, FLOAT32, INT32, INT64, TensorType
from graphexec.ir.size import Dim, ceil_div, product, sample
from graphexec.ops.reductions import Reduce
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Tensor

_COMBINATIONS = {
    "sum": Combination.SUM,
    "mean": Combination.SUM,
    "prod": Combination.PRODUCT,
    "max": Combination.MAXIMUM,
    "min": Combination.MINIMUM,
}
_PIECE = 1 << 14  # elements; a long axis of a narrow tensor is reduced in pieces first, so that threads can share it


@lowering(Reduce)
def lower_reduce(planner: CpuPlanner, op: Reduce, call: Call) -> None:
    call.require(FLOAT32, INT32, INT64, BOOL)
    (value,) = call.inputs
    if (op.kind == "mean" and value.dtype != FLOAT32) or (op.kind == "sum" and value.dtype == BOOL):
        raise Declined(f"no kernel for the {op.kind} of {value.dtype}")
    x = planner.tensor(value)
    order = sorted(range(value.ndim), key=lambda axis: -sample(x.strides[axis]))
    if not x.transpose(order).is_dense:
        x, order = planner.dense(value), list(range(value.ndim))
    runs = [
        (reduced, product(value.shape[a] for a in axes))
        for reduced, axes in itertools.groupby(order, op.axes.__contains__)
    ]
    lengths = [length for _, length in runs]
    for position, (reduced, length) in enumerate(runs):
        if reduced:
            outer, inner = product(lengths[:position]), product(lengths[position + 1 :])
            divisor = length if op.kind == "mean" else -1
            piece = max(_PIECE // max(sample(inner), 1), 256)
            if sample(length) >= 4 * piece and sample(outer) < 16:
                x = _emit(planner, op, x, (outer, length, inner), piece, ceil_div(length, piece), -1)
                length = x.shape[1]
            x, lengths[position] = _emit(planner, op, x, (outer, length, inner), length, 1, divisor), 1
    planner.alias(call.outputs[0], Tensor.dense(x.buffer, call.outputs[0].type, order))


def _emit(
    planner: CpuPlanner, op: Reduce, x: Tensor, shape: tuple[Dim, Dim, Dim], piece: Dim, pieces: Dim, divisor: Dim
) -> Tensor:
    out = planner.scratch(TensorType(x.dtype, (shape[0], pieces, shape[2])))
    planner.emit(
        "Reduce",
        "reduce",
        combination=_COMBINATIONS[op.kind],
        whole_bytes=0 if x.dtype == FLOAT32 else x.dtype.itemsize,
        x=x,
        out=out,
        piece=piece,
        pieces=pieces,
        divisor=divisor,
        **dict(zip(("outer", "length", "inner"), shape, strict=True)),
    )
    return out
