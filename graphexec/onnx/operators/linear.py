"""Linear algebra."""

from __future__ import annotations

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import Array
from graphexec.ir.graph import Value
from graphexec.onnx.registry import operator
from graphexec.ops.functional.einsum import einsum
from graphexec.ops.movement import take
from graphexec.ops.scatter import take_along_axis
from graphexec.ops.views import swapaxes


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return a @ b


@operator("Gemm")
def gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if b.ndim != 2:
        raise ShapeError(f"expected a matrix as the second input, got shape {b.shape}")
    y = scaled((swapaxes(a, -1, -2) if transA and a.ndim > 1 else a) @ (b.T if transB else b), alpha)
    return (y if c is None or beta == 0 else y + scaled(c, beta)).astype(a.dtype)


@operator("GroupedMatMul")
def grouped_matmul(x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int = 0) -> Value:
    """A few choices gather their matrices. Many choose among the products with every matrix."""
    matrices = weights.mT if transB else weights
    if size.less(weights.shape[0], groups.size):
        y = take_along_axis(swapaxes(x @ matrices, 0, 1), groups[..., None], 1)
    else:
        y = (x[:, None, None] @ take(matrices, groups, 0))[:, :, 0]
    return y if bias is None else y + take(bias, groups, 0)


@operator("Einsum")
def einsum_(*operands: Value, equation: str) -> Value:
    return einsum(equation, *operands).astype(operands[0].dtype)


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@operator("Det", on_host=True)
def det(x: Array) -> Array:
    return np.asarray(np.linalg.det(x.astype(np.float64)), x.dtype)
