"""Matrix products."""

from graphexec._kernels.gemm.gemm import MOST_UNPACKED_ROWS
from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec._kernels.gemm.thin_gemm import LONGEST_SIDE
from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import likely_less, product, sample, specialise
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.matmul import MatMul
from graphexec.ops.views import reshape
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.products import merge_rows
from graphexec.plan.tensor import Buffer, Tensor

_FEW_COLUMNS = 4
_FEW_ROWS = 32  # of each matrix in a stack, which reads the weights again unless the stack is one matrix
_COLUMNS_TO_REPAY_COPY = 128
_LEAST_DOT = 64  # terms
_LEAST_DEEP = 4096  # terms; a shorter chain of sums costs two microseconds at most
_MOST_DOTS = 3 * VECTOR_LANES // 2
_LEAST_THIN_ROWS = 256  # fewer do not repay a step of their own for the post-ops


@takes_post_ops
def lower_few_columns(planner: CpuPlanner, op: MatMul, call: Call) -> None:
    """They would leave a vector mostly empty. As the rows of the transposed product, they have kernels of their own."""
    call.require(FLOAT32)
    left, right = call.inputs
    rows = flatten(left, 0, -2) if right.ndim == 2 else left
    depth, columns = map(sample, right.shape[-2:])
    if columns > _FEW_COLUMNS or depth < _LEAST_DOT * columns or sample(rows.shape[-2]) <= 4 * _FEW_COLUMNS:
        raise Declined("not long dot products with a few columns")
    post_ops.apply_apart(planner, call, reshape((right.mT @ rows.mT).mT, op.infer(left, right).shape))


@takes_post_ops
def lower_thin(planner: CpuPlanner, op: MatMul, call: Call) -> None:
    call.require(FLOAT32)
    left, right = call.inputs
    depth, columns = right.shape[-2:]
    rows = product(left.shape[:-1])
    is_tiny = right.ndim == 2 and 1 < sample(depth) <= LONGEST_SIDE and 0 < sample(columns) <= LONGEST_SIDE
    if not is_tiny or sample(rows) < _LEAST_THIN_ROWS or not planner.tensor(left).is_dense:
        raise Declined("not many dense rows by one tiny matrix")
    if call.chain:
        post_ops.apply_apart(planner, call, op(left, right))
        return
    arguments = structs.ThinGemm(
        a=planner.tensor(left),
        b=planner.dense(right),
        out=planner.result(call.outputs[0]),
        rows=rows,
        depth=specialise(depth),
        columns=specialise(columns),
    )
    planner.emit("thin gemm", arguments)


@takes_post_ops
def lower_matmul(planner: CpuPlanner, op: MatMul, call: Call) -> None:
    call.require(FLOAT32)
    post_ops.check(call, in_place=False)
    left, right = call.inputs
    depth, columns = right.shape[-2:]
    by_columns = _suits_dot_products(left, right)
    if right.data and right.data.size and not by_columns:
        # Such a product takes about as long as quantising its rows would.
        is_slight = planner.precision == "fast" and right.data.size < 8192 and likely_less(product(left.shape[:-1]), 8)
        packed = float_weights.packed(planner, right, float_weights.Format() if is_slight else None)
        panels = packed.panels
        name = f"gemm {packed.format}"
        b = matrix_counter(right)
        unpacked = structs.Strided()
    else:
        b = planner.dense(right.mT).transpose((1, 0)) if by_columns else planner.tensor(right)
        panels = structs.Panels(depth=depth, columns=columns)
        name = "gemm"
        unpacked = structs.Strided(data=b, row_stride=b.strides[-2], column_stride=b.strides[-1])
    joins_rows = right.ndim == 2 and sample(left.shape[-2]) < _FEW_ROWS and sample(columns) >= _COLUMNS_TO_REPAY_COPY
    a = planner.laid_out(left, lambda tensor: not joins_rows or tensor.as_matrix())
    (*batch, rows), a_strides, b_strides = merge_rows(a, b, call.outputs[0].shape)
    arguments = structs.Gemm(
        rows=rows,
        a=structs.Strided(data=a, batch_strides=a_strides[:-1], row_stride=a_strides[-1], column_stride=a.strides[-1]),
        b=panels,
        unpacked_b=unpacked.replace(batch_strides=b_strides[:-1]),
        batch_rank=len(batch),
        batch_shape=batch,
        matrices=product(batch),
        post=post_ops.encode(planner, call, overwrites_residual=True, transposes=True),
    )
    planner.emit(name, arguments)


def _suits_dot_products(left: Value, right: Value) -> bool:
    """With so few outputs, a packed panel would wait on one long chain of sums for each."""
    depth, columns = map(sample, right.shape[-2:])
    if not (right.data and right.ndim == 2 and depth >= _LEAST_DEEP and 0 < columns <= _MOST_DOTS):
        return False
    return likely_less(product(left.shape[:-1]), min(_MOST_DOTS // columns, MOST_UNPACKED_ROWS) + 1)


def matrix_counter(stack: Value) -> Tensor:
    """A stand-in for packed matrices, whose strides count whole matrices."""
    return Tensor.dense(Buffer(0), TensorType(stack.dtype, (*stack.shape[:-2], 1, 1)))
