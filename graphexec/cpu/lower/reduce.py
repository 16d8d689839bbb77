"""Reductions."""

from collections.abc import Sequence

from graphexec._kernels.tensor.reduce import Combination
from graphexec.cpu import structs
from graphexec.cpu.chain import chain as chains
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import BOOL, FLOAT32, INT32, INT64, DType, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, broadcast_shapes, ceil_div, sample
from graphexec.ops.formulas import multiply
from graphexec.ops.fused import ReducedChain
from graphexec.ops.reductions import Reduce
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.reductions import densely, passes
from graphexec.plan.tensor import Tensor

_COMBINATIONS = {
    "sum": Combination.SUM,
    "mean": Combination.SUM,
    "prod": Combination.PRODUCT,
    "max": Combination.MAXIMUM,
    "min": Combination.MINIMUM,
}
_PIECE = 1 << 14  # elements; a long axis of a narrow tensor is reduced in pieces first, so that threads can share it
_SHORTEST_PIECE = 64  # rows
_STRIP = 1024  # columns that one thread takes


def lower_reduce(planner: CpuPlanner, op: Reduce, call: Call) -> None:
    call.require(FLOAT32, INT32, INT64, BOOL)
    (value,) = call.inputs
    if (op.kind == "mean" and value.dtype != FLOAT32) or (op.kind == "sum" and value.dtype == BOOL):
        raise Declined(f"no kernel for the {op.kind} of {value.dtype}")
    x, order = densely(planner, value)
    emit_reduction(planner, op, structs.Reduce(x=x), value.shape, order, call.outputs[0])


def lower_reduced_chain(planner: CpuPlanner, op: ReducedChain, call: Call) -> None:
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
    (x, *others), links = call.inputs, [link.op.formula for link in op.chain]
    if others or x.dtype != FLOAT32 or links != [multiply] or _COMBINATIONS[op.reduce.kind] != Combination.SUM:
        return False
    *_, inner = next(iter(passes(op.reduce, x.shape, order)))
    return inner == 1


def emit_reduction(
    planner: CpuPlanner, op: Reduce, source: structs.Reduce, shape: Sequence[Dim], order: Sequence[int], output: Value
) -> None:
    """`source` says only where the elements come from."""
    for outer, length, inner in passes(op, shape, order):
        divisor, piece = length if op.kind == "mean" else -1, max(_PIECE // max(sample(inner), 1), _SHORTEST_PIECE)
        if sample(length) >= 4 * piece and sample(outer * ceil_div(inner, _STRIP)) < 16:
            pieces = ceil_div(length, piece)
            source, length = _emit(planner, op, source, output.dtype, (outer, length, inner), piece, pieces, -1), pieces
        source = _emit(planner, op, source, output.dtype, (outer, length, inner), length, 1, divisor)
    assert source.x
    planner.alias(output, Tensor.dense(source.x.buffer, output.type, order))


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
        whole_bytes=0 if dtype == FLOAT32 else dtype.itemsize,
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
