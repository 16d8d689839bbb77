"""Operators that pick or place elements by index."""

from __future__ import annotations

from collections.abc import Callable

from graphexec.ir.dtypes import FLOAT64, INT64, is_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.registry import operator
from graphexec.ops import scatter
from graphexec.ops.formulas import where
from graphexec.ops.functional import counting
from graphexec.ops.functional.arranging import stack
from graphexec.ops.movement import iota, take
from graphexec.ops.operands import axis_of
from graphexec.ops.views import broadcast_to, expand_dims, moveaxis, reshape


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector in the shape that lays it along `axis` of a tensor."""
    return reshape(vector, [vector.size if a == axis else 1 for a in range(rank)])


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return scatter.gather(x, axis, indices)


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return scatter.gather_nd(x, indices, batch_dims)


@operator("Scatter", "ScatterElements")
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    return _combined(lambda into, *rest: scatter.scatter(into, axis, indices, *rest), x, updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _combined(lambda into, *rest: scatter.scatter_nd(into, indices, *rest), x, updates, reduction)


def _combined(place: Callable[..., Value], x: Value, updates: Value, reduction: str) -> Value:
    if reduction != "mean":
        return place(x, updates, reduction)
    wide = FLOAT64 if is_float(x.dtype) else INT64
    operands = x.astype(wide), updates.astype(wide)
    total, terms = place(*operands, "add"), place(*map(counting.ones_like, operands), "add")
    return (total / terms if is_float(wide) else total // terms).astype(x.dtype)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = axis_of(axis, cache.ndim)
    positions = along(iota(cache.graph, update.shape[axis]), axis, cache.ndim)
    positions = positions if starts is None else positions + along(starts, 0, cache.ndim)
    positions = positions % cache.shape[axis] if mode == "circular" else positions
    return scatter.scatter(cache, axis, broadcast_to(positions, update.shape), update)


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    times = along(iota(x.graph, x.shape[time_axis]), time_axis, 2)
    batches, ends = along(iota(x.graph, x.shape[batch_axis]), batch_axis, 2), along(lengths, batch_axis, 2)
    sources = {time_axis: where(times < ends, ends - 1 - times, times), batch_axis: batches}
    return scatter.gather_nd(x, stack([broadcast_to(sources[axis], x.shape[:2]) for axis in (0, 1)], -1))


@operator("OneHot")
def one_hot(indices: Value, depth: Dim, values: Value, *, axis: int = -1) -> Value:
    positions = expand_dims(indices.astype(INT64), -1)
    is_hot = where(positions < 0, positions + depth, positions) == iota(indices.graph, depth)
    return moveaxis(where(is_hot, values[1], values[0]), -1, axis)


@operator("Trilu", "com.microsoft.Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return (counting.triu if upper else counting.tril)(x, 0 if k is None else reshape(k, ()))
