"""Reductions over axes."""

import operator
from typing import Literal

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64, Array, DType, TensorType, is_float, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops.operands import Axes, axes_of, promote
from graphexec.ops.views import reshape

Reduction = Literal["sum", "mean", "prod", "max", "min"]


class Reduce(Op):
    """Reduce sorted `axes` to size 1. No elements give the reduction's identity; NaN passes through."""

    kind: Reduction
    axes: tuple[int, ...]
    takes_post_ops = True

    def infer(self, x: Value) -> TensorType:
        return TensorType(x.dtype, tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape)))

    def reference(self, x: Array) -> Array:
        if self.kind in ("max", "min"):
            x = widen_float(x)
            function = np.max if self.kind == "max" else np.min
            return np.asarray(function(x, self.axes, keepdims=True, initial=identity(self.kind, x.dtype)))
        wide = x.astype(FLOAT64) if is_float(x.dtype) else x
        total = np.asarray((np.prod if self.kind == "prod" else np.sum)(wide, self.axes, keepdims=True))
        return (total / np.prod([x.shape[a] for a in self.axes]) if self.kind == "mean" else total).astype(x.dtype)

    def permuted(self, order: tuple[int, ...]) -> Op:
        return Reduce(self.kind, tuple(sorted(order[axis] for axis in self.axes)))

    def fold_sizes(self, *elements: Array) -> Array | None:
        if self.kind == "mean" or not elements[0].size:
            return None
        combine = {"sum": operator.add, "prod": operator.mul, "max": size.maximum, "min": size.minimum}[self.kind]
        results = np.frompyfunc(combine, 2, 1, identity=None).reduce(elements[0], self.axes, keepdims=True)
        return np.asarray(results, object)


def identity(kind: Reduction, dtype: DType) -> float:
    if kind not in ("max", "min"):
        return int(kind == "prod")
    if dtype.kind == "b":
        return kind == "min"
    lowest, highest = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if kind == "max" else highest


def reduce(kind: Reduction, x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    axes = axes_of(axis, x.ndim)
    result = Reduce(kind, axes)(x) if axes else x
    return result if keepdims else reshape(result, [n for a, n in enumerate(x.shape) if a not in axes])


def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return reduce("sum", x.astype("int64") if x.dtype.kind == "b" else x, axis, keepdims)


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return reduce("mean", promote(x, floating=True)[0], axis, keepdims)


def prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return reduce("prod", x, axis, keepdims)


def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return reduce("max", x, axis, keepdims)


def min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return reduce("min", x, axis, keepdims)
