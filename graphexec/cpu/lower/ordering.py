"""Arg-reductions, sorting and running totals."""

from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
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


def lower_arg_reduce(planner: CpuPlanner, op: ArgReduce, call: Call) -> None:
    (x,) = call.inputs
    _require_short(x, op.axis)
    integers = not _fits_float32(x.dtype)
    if integers:
        call.require(INT32, INT64)
    outer, length, inner = around(x.shape, op.axis).values()
    arguments = structs.ArgExtreme(
        outer=outer,
        length=length,
        inner=inner,
        x=planner.dense(x.astype(INT64 if integers else FLOAT32)),
        smallest=op.kind == "min",
        integers=integers,
        out=planner.result(call.outputs[0]),
    )
    planner.emit(f"arg{op.kind}", arguments)


def lower_top_k(planner: CpuPlanner, op: TopK, call: Call) -> None:
    (x,), (values, indices) = call.inputs, call.outputs
    _require_short(x, -1)
    if x.dtype != FLOAT32 and _fits_float32(x.dtype):
        wide, positions = x.graph.apply(op, [x.astype(FLOAT32)])
        planner.alias(values, planner.tensor(wide.astype(x.dtype)))
        planner.alias(indices, planner.tensor(positions))
        return
    call.require(FLOAT32)
    arguments = structs.TopK(
        x=planner.dense(x),
        rows=product(x.shape[:-1]),
        length=x.shape[-1],
        count=op.count,
        smallest=not op.largest,
        values=planner.result(values),
        indices=planner.result(indices),
    )
    planner.emit("top k", arguments)


def lower_accumulate(planner: CpuPlanner, op: Accumulate, call: Call) -> None:
    call.require(FLOAT32, FLOAT64, INT32, INT64)
    (x,) = call.inputs
    outer, length, inner = around(x.shape, op.axis).values()
    arguments = structs.Cumulative(
        outer=outer,
        length=length,
        inner=inner,
        x=planner.dense(x),
        out=planner.result(call.outputs[0]),
        itemsize=x.dtype.itemsize,
        floating=x.dtype.kind == "f",
        multiplies=op.kind == "prod",
    )
    planner.emit(f"running {op.kind}", arguments)
