"""Ops that depend on the order of the elements along an axis: arg-reductions, sorting, cumsum and cumprod."""

from typing import Literal

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64, INT64, Array, TensorType, is_float, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim
from graphexec.ops.movement import pad_axis
from graphexec.ops.operands import axis_of
from graphexec.ops.reductions import identity
from graphexec.ops.views import flip, moveaxis, narrow, reshape, squeeze

_LONGEST_IN_FLOAT32 = 256  # terms of a cumulative sum; more would drift


class ArgReduce(Op):
    """Where the first extreme along `axis` is, or the first NaN. The axis stays, with size 1."""

    kind: Literal["max", "min"]
    axis: int

    def infer(self, x: Value) -> TensorType:
        if size.equal(x.shape[self.axis], 0):
            raise ShapeError(f"arg{self.kind}: axis {self.axis} of shape {x.shape} is empty")
        return TensorType(INT64, (*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :]))

    def reference(self, x: Array) -> Array:
        return np.asarray((np.argmax if self.kind == "max" else np.argmin)(widen_float(x), self.axis, keepdims=True))

    def permuted(self, order: tuple[int, ...]) -> Op:
        return ArgReduce(self.kind, order[self.axis])


class TopK(Op):
    """The `count` best of each row, best first, and their indices. Ties keep their order, and NaN is largest."""

    count: Dim
    largest: bool = True

    def infer(self, x: Value) -> tuple[TensorType, ...]:
        if size.less(self.count, 0) or size.less(x.shape[-1], self.count):
            raise ShapeError(f"topk: cannot take {self.count} of {x.shape[-1]} elements")
        shape = (*x.shape[:-1], self.count)
        return TensorType(x.dtype, shape), TensorType(INT64, shape)

    def reference(self, x: Array) -> tuple[Array, ...]:
        if self.largest:
            order = x.shape[-1] - 1 - np.argsort(widen_float(x)[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(widen_float(x), kind="stable")
        order = order[..., : size.sample(self.count)]
        return np.take_along_axis(x, order, -1), order


class Sort(Op):
    """Each row in order. Without their positions, the values sort faster."""

    descending: bool

    def infer(self, x: Value) -> TensorType:
        return x.type

    def expand(self, x: Value) -> Value:
        return topk(x, x.shape[-1], largest=self.descending)[0]


class Accumulate(Op):
    """The cumulative sum or product along `axis`."""

    kind: Literal["sum", "prod"]
    axis: int

    def infer(self, x: Value) -> TensorType:
        return x.type

    def reference(self, x: Array) -> Array:
        is_long = is_float(x.dtype) and x.shape[self.axis] > _LONGEST_IN_FLOAT32
        terms = x.astype(FLOAT64) if is_long else widen_float(x)
        return (np.cumsum if self.kind == "sum" else np.cumprod)(terms, self.axis).astype(x.dtype, copy=False)


def arg_reduce(
    kind: Literal["max", "min"], x: Value, axis: int | None = None, keepdims: bool = False, last: bool = False
) -> Value:
    """`last` picks the last of equal extremes."""
    if axis is None:
        return reshape(arg_reduce(kind, reshape(x, x.size), 0, last=last), (1,) * x.ndim * keepdims)
    op = ArgReduce(kind, axis_of(axis, x.ndim))
    result = x.shape[axis] - 1 - op(flip(x, axis)) if last else op(x)
    return result if keepdims else squeeze(result, axis)


def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    return arg_reduce("max", x, axis, keepdims)


def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    return arg_reduce("min", x, axis, keepdims)


def topk(x: Value, k: Dim, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The values, best first, and their indices."""
    values, indices = x.graph.apply(TopK(k, bool(largest)), [moveaxis(x, axis, -1)])
    return moveaxis(values, -1, axis), moveaxis(indices, -1, axis)


def sort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    return moveaxis(Sort(bool(descending))(moveaxis(x, axis_of(axis, x.ndim), -1)), -1, axis)


def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    return topk(x, x.shape[axis_of(axis, x.ndim)], axis, descending)[1]


def _accumulate(kind: Literal["sum", "prod"], x: Value, axis: int | None, exclusive: bool, reverse: bool) -> Value:
    x, axis = (reshape(x, x.size), 0) if axis is None else (x, axis_of(axis, x.ndim))
    if reverse:
        return flip(_accumulate(kind, flip(x, axis), axis, exclusive, False), axis)
    result = Accumulate(kind, axis)(x.astype(INT64) if x.dtype.kind == "b" else x)
    if not exclusive:
        return result
    shifted = pad_axis(result, axis, 1, 0, identity(kind, x.dtype))
    return narrow(shifted, axis, 0, x.shape[axis])


def cumsum(x: Value, axis: int | None = None, exclusive: bool = False, reverse: bool = False) -> Value:
    return _accumulate("sum", x, axis, exclusive, reverse)


def cumprod(x: Value, axis: int | None = None, exclusive: bool = False, reverse: bool = False) -> Value:
    return _accumulate("prod", x, axis, exclusive, reverse)
