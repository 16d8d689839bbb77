"""Reductions."""

from graphexec._kernels.reduce import Combination
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import BOOL, FLOAT32, INT32, INT64, TensorType
from graphexec.ir.size import Dim, ceil_div, sample
from graphexec.ops.reductions import Reduce
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.reductions import reduce_by_runs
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

    def reduce_run(x: Tensor, outer: Dim, length: Dim, inner: Dim) -> Tensor:
        divisor = length if op.kind == "mean" else -1
        piece = max(_PIECE // max(sample(inner), 1), 256)
        if sample(length) >= 4 * piece and sample(outer) < 16:
            x = _emit(planner, op, x, (outer, length, inner), piece, ceil_div(length, piece), -1)
            length = x.shape[1]
        return _emit(planner, op, x, (outer, length, inner), length, 1, divisor)

    reduce_by_runs(planner, op, value, call.outputs[0], reduce_run)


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
