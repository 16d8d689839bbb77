"""Tensors made from positions: ranges, triangles and one-hot rows."""

import math

from numpy.typing import DTypeLike

from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import BOOL, FLOAT32, INT64, TensorType, as_dtype
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim
from graphexec.ops.formulas import equal, less_equal, where
from graphexec.ops.movement import full_like, iota, take
from graphexec.ops.operands import Operand, as_value
from graphexec.ops.views import expand_dims, reshape


def arange(
    graph: Graph, start: Dim | float, stop: Dim | float, step: float = 1, dtype: DTypeLike | None = None
) -> Value:
    """The bounds may be sizes that vary, if the other numbers are integers."""
    if step == 0:
        raise ArgumentError("arange: the step cannot be 0")
    if isinstance(start, float) or isinstance(stop, float) or isinstance(step, float):
        if isinstance(start, size.Size) or isinstance(stop, size.Size):
            raise DTypeError(f"arange: a size that varies needs integers beside it, got {start}, {stop}, {step}")
        count: Dim = math.ceil((stop - start) / step)
        dtype = as_dtype(dtype or FLOAT32)
    else:
        count = size.ceil_div(stop - start if step > 0 else start - stop, abs(step))
    positions = iota(graph, size.maximum(count, 0))
    scaled = positions if step == 1 else positions * step
    return (scaled if start == 0 else scaled + start).astype(dtype or INT64)


def zeros_like(x: Value, dtype: DTypeLike | None = None) -> Value:
    return full_like(x, 0, dtype)


def ones_like(x: Value, dtype: DTypeLike | None = None) -> Value:
    return full_like(x, 1, dtype)


class Triangle(Op):
    """True at and below the diagonal whose number is the operand."""

    rows: Dim
    columns: Dim

    def infer(self, k: Value) -> TensorType:
        return TensorType(BOOL, (self.rows, self.columns))

    def expand(self, k: Value) -> Value:
        return less_equal(iota(k.graph, self.columns), expand_dims(iota(k.graph, self.rows), 1) + k)


def tri(graph: Graph, rows: Dim, columns: Dim, k: Operand = 0) -> Value:
    return Triangle(rows, columns)(reshape(as_value(graph, k, INT64), ()))


def _below(x: Value, k: Operand) -> Value:
    if x.ndim < 2:
        raise ShapeError(f"a triangle needs at least 2 axes, got shape {x.shape}")
    return tri(x.graph, x.shape[-2], x.shape[-1], k)


def tril(x: Value, k: Operand = 0) -> Value:
    return where(_below(x, k), x, as_value(x.graph, 0, x.dtype))


def triu(x: Value, k: Operand = 0) -> Value:
    return where(_below(x, k - 1), as_value(x.graph, 0, x.dtype), x)


def checked_positions(indices: Value, length: Dim) -> Value:
    """Indices counted from the start. A run fails if one is out of range."""
    return take(iota(indices.graph, length), indices, 0)


def one_hot(indices: Value, num_classes: Dim, dtype: DTypeLike = INT64) -> Value:
    classes = iota(indices.graph, num_classes)
    return equal(expand_dims(checked_positions(indices, num_classes), -1), classes).astype(dtype)
