"""Reductions."""

from collections.abc import Sequence

import numpy as np

from graphexec._kernels.tensor.reduce import Combination
from graphexec.cpu import structs
from graphexec.cpu.chain import chain as chains
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, TensorType, is_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, broadcast_shapes, ceil_div, less, sample
from graphexec.ops.elementwise import Elementwise, cast
from graphexec.ops.formulas import multiply
from graphexec.ops.fused import Link, ReducedChain
from graphexec.ops.reductions import Reduce, identity
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.reductions import densely, passes
from graphexec.plan.tensor import Buffer, Tensor

_COMBINATIONS = {
    "sum": Combination.SUM,
    "mean": Combination.SUM,
    "prod": Combination.PRODUCT,
    "max": Combination.MAXIMUM,
    "min": Combination.MINIMUM,
}
_DTYPES = (FLOAT32, FLOAT64, INT32, INT64, UINT8, BOOL)
_PIECE = 1 << 14  # elements; a long axis of a narrow tensor is reduced in pieces first, so that threads can share it
_SHORTEST_PIECE = 64  # rows
_LONGEST_WHOLE = 1 << 17  # rows; a longer sum is cut in any case, to keep it accurate
_SHORT_ROW = 32  # bytes; shorter ones are better squared by a chain, many at a time
_STRIP = 1024  # columns that one thread takes


def _computed_as(op: Reduce, dtype: DType) -> DType:
    """A dtype that the kernel has, and that gives the same result once that is narrowed."""
    if (op.kind == "mean" and not is_float(dtype)) or (op.kind == "sum" and dtype == BOOL):
        raise Declined(f"no kernel for the {op.kind} of {dtype}")
    if dtype in _DTYPES or (dtype == np.uint64 and op.kind in ("sum", "prod")):  # which wrap as int64's do
        return dtype
    if dtype.kind not in "iu" or dtype.itemsize == 8:
        raise Declined(f"no kernel for {dtype}")
    return INT32 if dtype.itemsize < 4 else INT64


def lower_reduce(planner: CpuPlanner, op: Reduce, call: Call) -> None:
    (value,), (output,) = call.inputs, call.outputs
    if (wide := _computed_as(op, value.dtype)) != value.dtype:
        if not less(0, value.size):
            raise Declined("the wider dtype has another identity")
        widening = Link(Elementwise(cast, wide), (0,))
        planner.alias(output, planner.tensor(ReducedChain(op, (widening,))(value).astype(value.dtype)))
        return
    x, order = densely(planner, value)
    emit_reduction(planner, op, structs.Reduce(x=x), value.shape, order, output)


def lower_reduced_chain(planner: CpuPlanner, op: ReducedChain, call: Call) -> None:
    if _computed_as(op.reduce, call.outputs[0].dtype) != call.outputs[0].dtype:
        raise Declined(f"no kernel for {call.outputs[0].dtype}")
    chains.check(op.chain, [operand.dtype for operand in call.inputs])
    shape = broadcast_shapes(*(operand.shape for operand in call.inputs))
    operands = [planner.tensor(operand).broadcast_to(shape) for operand in call.inputs]
    order = min(operands, key=lambda operand: operand.strides.count(0)).memory_order
    if operands[0].transpose(order).is_dense and _sums_squares_of_rows(op, call, order):
        source = structs.Reduce(x=operands[0], squares=True)
        emit_reduction(planner, op.reduce, source, shape, order, call.outputs[0])
        return
    operands = chains.merged([operand.transpose(order) for operand in operands])
    source = structs.Reduce(chain=chains.encode(op.chain, None, operands, None), chain_columns=operands[0].shape[-1])
    emit_reduction(planner, op.reduce, source, shape, order, call.outputs[0])


def _sums_squares_of_rows(op: ReducedChain, call: Call, order: Sequence[int]) -> bool:
    x, *others = call.inputs
    links = [link.op.formula for link in op.chain]
    if others or links != [multiply] or _COMBINATIONS[op.reduce.kind] != Combination.SUM:
        return False
    _, length, inner = next(iter(passes(op.reduce, x.shape, order)))
    return inner == 1 and sample(length) * x.dtype.itemsize >= _SHORT_ROW


def emit_reduction(
    planner: CpuPlanner, op: Reduce, source: structs.Reduce, shape: Sequence[Dim], order: Sequence[int], output: Value
) -> None:
    """`source` says only where the elements come from."""
    result = emit_passes(planner, op, source, TensorType(output.dtype, tuple(shape)), order)
    planner.alias(output, Tensor.dense(result, output.type, order))


def emit_passes(
    planner: CpuPlanner, op: Reduce, source: structs.Reduce, operand: TensorType, order: Sequence[int]
) -> Buffer:
    """Returns where the result is."""
    for outer, length, inner in passes(op, operand.shape, order):
        divisor = length if op.kind == "mean" else -1
        piece = max(_PIECE // max(sample(inner), 1), _SHORTEST_PIECE)
        is_narrow = sample(outer * ceil_div(inner, _STRIP)) < 16
        if (is_narrow and sample(length) >= 4 * piece) or not less(length, _LONGEST_WHOLE):
            pieces = ceil_div(length, piece)
            source = _emit(planner, op, source, operand.dtype, (outer, length, inner), piece, pieces, -1)
            length = pieces
        source = _emit(planner, op, source, operand.dtype, (outer, length, inner), length, 1, divisor)
    assert source.x
    return source.x.buffer


def _emit(
    planner: CpuPlanner,
    op: Reduce,
    source: structs.Reduce,
    dtype: DType,
    shape: tuple[Dim, Dim, Dim],
    piece: Dim,
    pieces: Dim,
    divisor: Dim,
) -> structs.Reduce:
    """Returns the source of the next pass."""
    outer, length, inner = shape
    out = planner.scratch(TensorType(dtype, (outer, pieces, inner)))
    arguments = source.replace(
        combination=_COMBINATIONS[op.kind],
        identity=np.full(8 // dtype.itemsize, identity(op.kind, dtype), dtype).view(INT64).item(),
        itemsize=dtype.itemsize,
        floating=is_float(dtype),
        out=out,
        piece=piece,
        pieces=pieces,
        divisor=divisor,
        outer=outer,
        length=length,
        inner=inner,
    )
    planner.emit("reduce", arguments)
    return structs.Reduce(x=out)
