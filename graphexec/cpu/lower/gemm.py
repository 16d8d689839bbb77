"""Matrix products."""

from typing import Any

from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Shape, less, product, sample
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.matmul import MatMul
from graphexec.ops.views import reshape
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.products import merge_rows
from graphexec.plan.tensor import Buffer, Tensor

_FEW_COLUMNS = 4
_LEAST_DOT = 64  # terms


@lowering(MatMul, post_ops=True)
def lower_few_columns(planner: CpuPlanner, op: MatMul, call: Call) -> None:
    """They would leave a vector mostly empty. As the rows of the transposed product, they have kernels of their own."""
    call.require(FLOAT32)
    left, right = call.inputs
    rows, (depth, columns) = flatten(left, 0, -2) if right.ndim == 2 else left, map(sample, right.shape[-2:])
    if columns > _FEW_COLUMNS or depth < _LEAST_DOT * columns or sample(rows.shape[-2]) <= 4 * _FEW_COLUMNS:
        raise Declined("not long dot products with a few columns")
    post_ops.apply_apart(planner, call, reshape((right.mT @ rows.mT).mT, op.infer(left, right).shape))


@lowering(MatMul, post_ops=True)
def lower_matmul(planner: CpuPlanner, op: MatMul, call: Call) -> None:
    call.require(FLOAT32)
    post_ops.check(call, in_place=False)
    left, right = call.inputs
    depth, columns = right.shape[-2:]
    if right.data and right.data.size:
        # Such a product takes about as long as quantising its rows would.
        is_slight = planner.precision == "fast" and right.data.size < 8192 and less(product(left.shape[:-1]), 8)
        packed = float_weights.packed(planner, right, float_weights.Format() if is_slight else None)
        panels, name = packed.panels, f"gemm {packed.format}"
        b = matrix_counter(right)
        unpacked: dict[str, Any] = {}
    else:
        b = planner.tensor(right)
        panels, name = {"depth": depth, "columns": columns}, "gemm"
        unpacked = {"data": b, "row_stride": b.strides[-2], "column_stride": b.strides[-1]}
    a = planner.tensor(left)
    shape, a_strides, b_strides = merge_rows(a, b, call.outputs[0].shape)
    planner.emit(
        "Gemm",
        name,
        rows=shape[-1],
        a={
            "data": a,
            "batch_strides": list(a_strides[:-1]),
            "row_stride": a_strides[-1],
            "column_stride": a.strides[-1],
        },
        b=panels,
        unpacked_b={"batch_strides": list(b_strides[:-1]), **unpacked},
        post=post_ops.encode(planner, call, overwrites_residual=True, transposes=True),
        **batch_fields(shape[:-1]),
    )


def batch_fields(shape: Shape) -> dict[str, Any]:
    return {"batch_rank": len(shape), "batch_shape": list(shape), "matrices": product(shape)}


def matrix_counter(stack: Value) -> Tensor:
    """A stand-in for packed matrices, whose strides count whole matrices."""
    return Tensor.dense(Buffer(0), TensorType(stack.dtype, (*stack.shape[:-2], 1, 1)))
