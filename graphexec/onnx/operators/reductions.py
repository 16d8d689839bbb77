"""Operators that reduce, rank or accumulate along axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64, Array, is_float, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.operators.shapes import distinct_axes, flatten
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops import ordering, reductions
from graphexec.ops.functional.arithmetic import logsumexp
from graphexec.ops.movement import iota
from graphexec.ops.operands import axis_of
from graphexec.ops.views import reshape

Axes = tuple[int, ...]


def _real(x: Value) -> Value:
    return widen_float(x) if is_float(x.dtype) else x.astype(FLOAT64)


def _sum(x: Value, axes: Axes) -> Value:
    return reductions.sum(x, axes, keepdims=True)


def _mean(x: Value, axes: Axes) -> Value:
    if is_float(x.dtype):
        return reductions.mean(x, axes, keepdims=True)
    return f.trunc_divide(_sum(x, axes), size.product(x.shape[axis] for axis in axes))


# Each keeps the reduced axes
_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": lambda x, axes: reductions.prod(x, axes, keepdims=True),
    "ReduceMax": lambda x, axes: reductions.max(x, axes, keepdims=True),
    "ReduceMin": lambda x, axes: reductions.min(x, axes, keepdims=True),
    "ReduceL1": lambda x, axes: _sum(f.abs(x), axes),
    "ReduceL2": lambda x, axes: f.sqrt(_sum(_real(x) * _real(x), axes)),
    "ReduceSumSquare": lambda x, axes: _sum(widen_float(x) * widen_float(x), axes),
    "ReduceLogSum": lambda x, axes: f.log(_sum(_real(x), axes)),
    "ReduceLogSumExp": lambda x, axes: logsumexp(_real(x), axes, keepdims=True),
}


def _register(name: str, reduction: Callable[[Value, Axes], Value]) -> None:
    @operator(name)
    def reduce(x: Value, axes: list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        chosen = distinct_axes(axes or (() if noop_with_empty_axes else range(x.ndim)), x.ndim)
        y = reduction(x, chosen).astype(x.dtype)
        return y if keepdims else reshape(y, [n for axis, n in enumerate(x.shape) if axis not in chosen])


for _name, _reduction in _REDUCTIONS.items():
    _register(_name, _reduction)


@operator("ArgMax")
def argmax(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return ordering.arg_reduce("max", x, axis, bool(keepdims), bool(select_last_index))


@operator("ArgMin")
def argmin(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return ordering.arg_reduce("min", x, axis, bool(keepdims), bool(select_last_index))


@operator("Hardmax")
def hardmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    if opset < 13:
        return reshape(hardmax(flatten(x, axis=1 if axis is None else axis), opset=13), x.shape)
    axis = axis_of(-1 if axis is None else axis, x.ndim)
    if size.equal(x.shape[axis], 0):
        return x
    positions = reshape(iota(x.graph, x.shape[axis]), (-1, *[1] * (x.ndim - axis - 1)))
    return (ordering.argmax(x, axis, keepdims=True) == positions).astype(x.dtype)


@operator("TopK")
def top_k(x: Value, k: Dim, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, ...]:
    return ordering.topk(x, k, axis, bool(largest))


@operator("CumSum")
def cumsum(x: Value, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return ordering.cumsum(x, axis, bool(exclusive), bool(reverse))


@operator("CumProd")
def cumprod(x: Value, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return ordering.cumprod(x, axis, bool(exclusive), bool(reverse))


@operator("LogCumSumExp", on_host=True)
def log_cum_sum_exp(x: Array, *, axis: int = 0) -> Array:
    with np.errstate(invalid="ignore"):
        return np.logaddexp.accumulate(x.astype(FLOAT64), axis_of(axis, x.ndim)).astype(x.dtype)
