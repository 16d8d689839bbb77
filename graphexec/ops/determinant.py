"""Determinants."""

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op

_LARGEST_EXPANDED = 3


class Determinant(Op):
    def infer(self, x: Value) -> TensorType:
        return TensorType(x.dtype, x.shape[:-2])

    def reference(self, x: Array) -> Array:
        return np.asarray(np.linalg.det(x.astype(FLOAT64)), x.dtype)


def _by_cofactors(rows: list[list[Value]]) -> Value:
    first, *others = rows
    if not others:
        return first[0]
    terms = [x * _by_cofactors([row[:j] + row[j + 1 :] for row in others]) for j, x in enumerate(first)]
    total = terms[0]
    for j, term in enumerate(terms[1:]):
        total = total + term if j % 2 else total - term
    return total


def det(x: Value) -> Value:
    """Small matrices are a formula. That cancels more than elimination does, so it needs float64's spare digits."""
    if x.ndim < 2 or not size.equal(*x.shape[-2:]):
        raise ShapeError(f"expected square matrices, got shape {x.shape}")
    order = size.resolve(x.shape[-1])
    if x.dtype.itemsize == 8 or not isinstance(order, int) or not 1 <= order <= _LARGEST_EXPANDED:
        return Determinant()(x)
    return _by_cofactors([[x[..., i, j].astype(FLOAT64) for j in range(order)] for i in range(order)]).astype(x.dtype)
