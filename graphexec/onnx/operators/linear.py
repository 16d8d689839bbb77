"""Linear algebra."""

from __future__ import annotations

from graphexec.errors import ShapeError
from graphexec.ir.graph import Value
from graphexec.onnx.registry import operator
from graphexec.ops import determinant
from graphexec.ops.functional.einsum import einsum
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


@operator("Einsum")
def einsum_(*operands: Value, equation: str) -> Value:
    return einsum(equation, *operands).astype(operands[0].dtype)


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@operator("Det")
def det(x: Value) -> Value:
    return determinant.det(x)
