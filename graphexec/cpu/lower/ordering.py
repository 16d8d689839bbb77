"""Arg-reductions, sorting, cumsum and cumprod."""

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec._kernels.tensor.topk import MOST_POSITION_BITS
from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, is_float, is_narrow_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, less, product
from graphexec.ops.ordering import Accumulate, ArgReduce, Sort, TopK
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.movement import around


def _compared_as(dtype: DType) -> DType:
    """A dtype that the kernels have, and that holds every value."""
    if dtype in (FLOAT32, FLOAT64, INT32, INT64):
        return dtype
    if is_narrow_float(dtype) or (dtype.kind in "biu" and dtype.itemsize < 4):
        return FLOAT32
    if dtype.kind == "u" and dtype.itemsize == 4:
        return INT64
    raise Declined(f"no kernel for {dtype}")


def _require_shorter(length: Dim, bits: int) -> None:
    if not less(length, 2**bits):
        raise Declined(f"positions do not fit {bits} bits")


def lower_arg_reduce(planner: CpuPlanner, op: ArgReduce, call: Call) -> None:
    (x,) = call.inputs
    dtype = _compared_as(x.dtype)
    outer, length, inner = around(x.shape, op.axis).values()
    _require_shorter(length, 31)
    arguments = structs.ArgExtreme(
        x=planner.dense(x.astype(dtype)),
        itemsize=dtype.itemsize,
        floating=is_float(dtype),
        outer=outer,
        length=length,
        inner=inner,
        smallest=op.kind == "min",
        out=planner.result(call.outputs[0]),
    )
    planner.emit(f"arg{op.kind}", arguments)


def lower_top_k(planner: CpuPlanner, op: TopK, call: Call) -> None:
    (x,), (values, indices) = call.inputs, call.outputs
    if (dtype := _compared_as(x.dtype)) != x.dtype:
        wide, positions = x.graph.apply(op, [x.astype(dtype)])
        planner.alias(values, planner.tensor(wide.astype(x.dtype)))
        planner.alias(indices, planner.tensor(positions))
        return
    arguments = _ranking(planner, x, op.count, op.largest)
    planner.emit("top k", arguments.replace(values=planner.result(values), indices=planner.result(indices)))


def lower_sort(planner: CpuPlanner, op: Sort, call: Call) -> None:
    (x,), (output,) = call.inputs, call.outputs
    if (dtype := _compared_as(x.dtype)) != x.dtype:
        planner.alias(output, planner.tensor(op(x.astype(dtype)).astype(x.dtype)))
        return
    planner.emit("sort", _ranking(planner, x, x.shape[-1], op.descending).replace(values=planner.result(output)))


def _ranking(planner: CpuPlanner, x: Value, count: Dim, largest: bool) -> structs.TopK:
    """All but the results."""
    _require_shorter(x.shape[-1] + VECTOR_LANES, MOST_POSITION_BITS)
    return structs.TopK(
        x=planner.dense(x),
        itemsize=x.dtype.itemsize,
        floating=is_float(x.dtype),
        rows=product(x.shape[:-1]),
        length=x.shape[-1],
        count=count,
        smallest=not largest,
    )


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
    planner.emit(f"cumulative {op.kind}", arguments)
