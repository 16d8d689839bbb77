"""Operators that reduce axes."""

from __future__ import annotations

from collections.abc import Callable

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64, is_float
from graphexec.ir.graph import Value
from graphexec.onnx.operators.norms import widened
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops import reductions
from graphexec.ops.operands import axes_of
from graphexec.ops.views import reshape

Axes = tuple[int, ...]


def _real(x: Value) -> Value:
    return widened(x) if is_float(x.dtype) else x.astype(FLOAT64)


def _sum(x: Value, axes: Axes) -> Value:
    return reductions.sum(x, axes, keepdims=True)


def _mean(x: Value, axes: Axes) -> Value:
    if is_float(x.dtype):
        return reductions.mean(x, axes, keepdims=True)
    return f.trunc_divide(_sum(x, axes), size.product(x.shape[axis] for axis in axes))


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    peak = reductions.max(x, axes, keepdims=True)
    shift = f.where(f.abs(peak) < float("inf"), peak, 0)
    return f.log(_sum(f.exp(x - shift), axes)) + shift


# Each keeps the reduced axes
_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": lambda x, axes: reductions.prod(x, axes, keepdims=True),
    "ReduceMax": lambda x, axes: reductions.max(x, axes, keepdims=True),
    "ReduceMin": lambda x, axes: reductions.min(x, axes, keepdims=True),
    "ReduceL1": lambda x, axes: _sum(f.abs(x), axes),
    "ReduceL2": lambda x, axes: f.sqrt(_sum(_real(x) * _real(x), axes)),
    "ReduceSumSquare": lambda x, axes: _sum(widened(x) * widened(x), axes),
    "ReduceLogSum": lambda x, axes: f.log(_sum(_real(x), axes)),
    "ReduceLogSumExp": lambda x, axes: _log_sum_exp(_real(x), axes),
}


def _register(name: str, reduction: Callable[[Value, Axes], Value]) -> None:
    @operator(name)
    def reduce(x: Value, axes: list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        chosen = axes_of(axes or (() if noop_with_empty_axes else None), x.ndim)
        y = reduction(x, chosen).astype(x.dtype)
        return y if keepdims else reshape(y, [n for axis, n in enumerate(x.shape) if axis not in chosen])


for _name, _reduction in _REDUCTIONS.items():
    _register(_name, _reduction)
