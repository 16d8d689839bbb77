"""Arg-reductions, sorting and running totals."""

from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, is_narrow_float
from graphexec.ir.graph import Value
from graphexec.ir.size import less, product
from graphexec.ops.ordering import Accumulate, ArgReduce, TopK
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.movement import around


def _fits_float32(dtype: DType) -> bool:
    return dtype == FLOAT32 or is_narrow_float(dtype) or (dtype.kind in "biu" and dtype.itemsize < 4)


def _require_short(x: Value, axis: int) -> None:
    if not less(x.shape[axis], 2**31):
        raise Declined("positions do not fit 32 bits")


@lowering(ArgReduce)
def lower_arg_reduce(planner: CpuPlanner, op: ArgReduce, call: Call) -> None:
    (x,) = call.inputs
    _require_short(x, op.axis)
    integers = not _fits_float32(x.dtype)
    if integers:
        call.require(INT32, INT64)
    planner.emit(
        "ArgExtreme",
        f"arg{op.kind}",
        x=planner.dense(x.astype(INT64 if integers else FLOAT32)),
        smallest=op.kind == "min",
        integers=integers,
        out=planner.result(call.outputs[0]),
        **around(x.shape, op.axis),
    )


@lowering(TopK)
def lower_top_k(planner: CpuPlanner, op: TopK, call: Call) -> None:
    (x,), (values, indices) = call.inputs, call.outputs
    _require_short(x, -1)
    if x.dtype != FLOAT32 and _fits_float32(x.dtype):
        wide, positions = x.graph.apply(op, [x.astype(FLOAT32)])
        planner.alias(values, planner.tensor(wide.astype(x.dtype)))
        planner.alias(indices, planner.tensor(positions))
        return
    call.require(FLOAT32)
    planner.emit(
        "TopK",
        "top k",
        x=planner.dense(x),
        rows=product(x.shape[:-1]),
        length=x.shape[-1],
        count=op.count,
        smallest=not op.largest,
        values=planner.result(values),
        indices=planner.result(indices),
    )


@lowering(Accumulate)
def lower_accumulate(planner: CpuPlanner, op: Accumulate, call: Call) -> None:
    call.require(FLOAT32, FLOAT64, INT32, INT64)
    (x,) = call.inputs
    planner.emit(
        "Cumulative",
        f"running {op.kind}",
        x=planner.dense(x),
        out=planner.result(call.outputs[0]),
        itemsize=x.dtype.itemsize,
        floating=x.dtype.kind == "f",
        multiplies=op.kind == "prod",
        **around(x.shape, op.axis),
    )
