"""Matrix products of float64 and of integers, and Gram matrices of float32 too."""

from graphexec._kernels.tensor.typed_gemm import PANEL_BYTES
from graphexec.cpu import structs
from graphexec.cpu.chain import chain as chains
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower.reduce import emit_passes
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, TensorType, is_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Shape, less, product, sample
from graphexec.ops import formulas
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.fused import Link, ReducedChain
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import pad_axis
from graphexec.ops.reductions import Reduce
from graphexec.ops.views import expand_dims, reshape, swapaxes
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.products import merge_rows
from graphexec.plan.tensor import Tensor

_DTYPES = (FLOAT64, INT32, INT64)
# A deep product with a small result is cut along K for threads to share, which must not depend on how many there are.
_MOST_PIECES = 32
_TERMS_FOR_A_ROW = 8  # of a piece, for each row or column of the result; so summing the pieces costs little
_LEAST_PIECE = 512  # terms
_LEAST_GRAM_PIECES = 4


@takes_post_ops
def lower_typed_gemv(planner: CpuPlanner, op: MatMul, call: Call) -> None:
    """A product with a vector reads its matrix once, as a reduction does."""
    call.require(*_DTYPES)
    left, right = call.inputs
    if right.shape[-1] != 1 and (sample(product(left.shape[:-1])) != 1 or not less(product(left.shape[:-1]), 2)):
        raise Declined("neither operand is a vector")
    factors = expand_dims(left, -1), expand_dims(right, -3)
    multiply = Link(Elementwise(formulas.multiply, left.dtype), (0, 1))
    sums = ReducedChain(Reduce("sum", (call.outputs[0].ndim - 1,)), (multiply,))(*factors)
    post_ops.apply_apart(planner, call, reshape(sums, call.outputs[0].shape))


@takes_post_ops
def lower_gram(planner: CpuPlanner, op: MatMul, call: Call) -> None:
    """x.T @ x is symmetric, so only half of it is computed. Threads share it by pieces of K."""
    call.require(FLOAT32, *_DTYPES)
    left, right = call.inputs
    if right.ndim != 2 or left.data or right.data or _pieces(call) < _LEAST_GRAM_PIECES:
        raise Declined("not a deep product of two matrices that vary")
    if left.ndim != 2 or planner.tensor(left).transpose((1, 0)) != planner.tensor(right):
        raise Declined("the operands are not each other's transpose")
    _emit_in_pieces(planner, op, call, is_symmetric=True)


@takes_post_ops
def lower_typed_gemm(planner: CpuPlanner, op: MatMul, call: Call) -> None:
    call.require(*_DTYPES)
    (left, _), (output,) = call.inputs, call.outputs
    if _pieces(call) > 1:
        _emit_in_pieces(planner, op, call, is_symmetric=False)
        return
    chains.check(call.chain, [left.dtype, *(operand.dtype for operand in call.operands)])
    arguments = _arguments(planner, call)
    operands = [planner.tensor(operand).broadcast_to(output.shape) for operand in call.operands]
    target = planner.result(output)
    out = target if output.dtype == left.dtype else planner.scratch(TensorType(left.dtype, output.shape))
    chain = chains.encode(call.chain, None, [out, *operands], target) if call.chain else None
    planner.emit("gemm", arguments.replace(out=out, chain=chain))


def _emit_in_pieces(planner: CpuPlanner, op: MatMul, call: Call, is_symmetric: bool) -> None:
    if call.chain:
        post_ops.apply_apart(planner, call, op(*call.inputs))
        return
    (output,) = call.outputs
    arguments = _arguments(planner, call)
    pieces = _pieces(call)
    out = planner.scratch(TensorType(output.dtype, (arguments.matrices, pieces, arguments.rows * arguments.columns)))
    planner.emit("gemm", arguments.replace(out=out, pieces=pieces, is_symmetric=is_symmetric))
    sums = emit_passes(planner, Reduce("sum", (1,)), structs.Reduce(x=out), out.type, range(3))
    planner.alias(output, Tensor.dense(sums, output.type))


def _arguments(planner: CpuPlanner, call: Call) -> structs.TypedGemm:
    (left, right), (output,) = call.inputs, call.outputs
    is_packed = bool(right.data and right.data.size and right.ndim == 2)
    a = planner.tensor(left)
    b = _packed(planner, right) if is_packed else planner.tensor(right)
    (*batch, rows), a_strides, b_strides = merge_rows(a, b, output.shape)
    depth, columns = right.shape[-2:]
    return structs.TypedGemm(
        a=_operand(a, (*a_strides, a.strides[-1])),
        b=_operand(b, (*b_strides[:-1], *b.strides[-2:])),
        panel_stride=depth * PANEL_BYTES if is_packed else 0,
        itemsize=left.dtype.itemsize,
        floating=is_float(left.dtype),
        batch_rank=len(batch),
        batch_shape=batch,
        matrices=product(batch),
        rows=rows,
        columns=columns,
        depth=depth,
        pieces=1,
    )


def _packed(planner: CpuPlanner, b: Value) -> Tensor:
    """A constant matrix in panels. Its strides are those within the first."""
    width = PANEL_BYTES // b.dtype.itemsize
    panels = swapaxes(reshape(pad_axis(b, 1, 0, -b.shape[1] % width), (b.shape[0], -1, width)), 0, 1)
    return planner.dense(panels)._replace(shape=b.shape, strides=(width, 1))


def _pieces(call: Call) -> int:
    depth = sample(call.inputs[0].shape[-1])
    (output,) = call.outputs
    longer_side = max(sample(product(output.shape[:-1])), sample(output.shape[-1]))
    return max(min(depth // max(_TERMS_FOR_A_ROW * longer_side, _LEAST_PIECE), _MOST_PIECES), 1)


def _operand(x: Tensor, strides: Shape) -> structs.TypedOperand:
    *batch, row, column = (stride * x.dtype.itemsize for stride in strides)
    return structs.TypedOperand(data=x, batch_strides=batch, row_stride=row, column_stride=column)
