"""Matrix products."""

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, Array, TensorType, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops.operands import Operand, promote, require_one_dtype
from graphexec.ops.views import expand_dims, squeeze


class MatMul(Op):
    """(..., M, K) times (..., K, N). The leading axes broadcast."""

    takes_post_ops = True

    def infer(self, a: Value, b: Value) -> TensorType:
        if a.ndim < 2 or b.ndim < 2 or not size.equal(a.shape[-1], b.shape[-2]):
            raise ShapeError(f"matmul: shapes {a.shape} and {b.shape} do not fit")
        try:
            batch = size.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        except ShapeError:
            raise ShapeError(f"matmul: the leading axes of shapes {a.shape} and {b.shape} do not broadcast") from None
        return TensorType(require_one_dtype("matmul", a, b), (*batch, a.shape[-2], b.shape[-1]))

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(widen_float(a) @ widen_float(b), a.dtype)


class BFloat16MatMul(Op):
    """Rows of bfloat16 times a constant float32 matrix of even depth, whose values fit bfloat16. Gives float32."""

    takes_post_ops = True

    def infer(self, a: Value, b: Value) -> TensorType:
        return TensorType(FLOAT32, (*a.shape[:-1], b.shape[-1]))

    def expand(self, a: Value, b: Value) -> Value:
        return MatMul()(a.astype(FLOAT32), b)


def matmul(a: Operand, b: Operand) -> Value:
    left, right = promote(a, b)
    if left.ndim == 1 and right.ndim:
        return squeeze(matmul(expand_dims(left, 0), right), -2 if right.ndim > 1 else -1)
    if right.ndim == 1 and left.ndim:
        return squeeze(matmul(left, expand_dims(right, 1)), -1)
    return MatMul()(left, right)
