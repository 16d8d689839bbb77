"""Operators that make tensors, or rearrange their axes."""

from __future__ import annotations

import itertools
import math

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, is_float
from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import Dim, Size
from graphexec.onnx.registry import operator
from graphexec.onnx.schema import dtype_of
from graphexec.onnx.tracer import known
from graphexec.ops import views
from graphexec.ops.movement import concatenate, iota
from graphexec.ops.operands import axis_of


@operator("Constant")
def constant(*, value: Data, graph: Graph) -> Value:
    return graph.constant(value)


@operator("ConstantOfShape")
def constant_of_shape(shape: list[Dim], *, value: Data | None = None, graph: Graph) -> Value:
    fill = graph.constant(0, FLOAT32) if value is None else views.reshape(graph.constant(value), ())
    return views.broadcast_to(fill, shape)


@operator("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, last, step = (known(value).item() for value in (start, limit, delta))
    step = size.specialise(step) if isinstance(step, Size) else step
    if all(isinstance(number, Size) or number % 1 == 0 for number in (first, last, step)) and step:
        first, last = (number if isinstance(number, Size) else int(number) for number in (first, last))
        count = size.ceil_div(last - first if step > 0 else first - last, int(abs(step)))
    else:
        first, last = (size.specialise(number) if isinstance(number, Size) else number for number in (first, last))
        count = math.ceil((last - first) / step)
    dtype = dtype_of(stash_type) if is_float(start.dtype) and start.dtype.itemsize < 4 else start.dtype
    steps = iota(start.graph, size.maximum(count, 0)).astype(dtype)
    steps = steps if step == 1 else steps * step
    return (steps if first == 0 else steps + views.reshape(start, ()).astype(dtype)).astype(start.dtype)


@operator("Cast")
def cast(x: Value, *, to: int) -> Value:
    return x.astype(dtype_of(to))


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return x.graph.sizes(x.shape[start:end])


@operator("Size")
def size_of(x: Value) -> Value:
    return x.graph.sizes(x.size)


@operator("Reshape")
def reshape(x: Value, shape: list[Dim], *, allowzero: int = 0) -> Value:
    for old, new in zip(x.shape, shape, strict=False):
        # Leading sizes often come from another input. Unless they become one symbol, a -1 is left as a quotient.
        if size.sample(old) != size.sample(new) or isinstance(old, Size) != isinstance(new, Size):
            break
        size.equal(old, new)
    shape = list(map(size.resolve, shape))
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=False)):
        if not allowzero and size.resolve(old) != new and size.equal(new, 0):
            shape[axis] = old
    return views.reshape(x, shape)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return views.reshape(x, (size.product(x.shape[:axis]), size.product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, axes: list[int] | None = None) -> Value:
    return views.squeeze(x, axes or None)


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: list[int]) -> Value:
    return views.expand_dims(x, axes)


@operator("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return views.transpose(x, perm)


@operator("Expand")
def expand(x: Value, shape: list[Dim]) -> Value:
    return views.broadcast_to(x, size.broadcast_shapes(x.shape, tuple(shape)))


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return concatenate(parts, axis)


@operator("Split")
def split(
    x: Value, split: list[Dim] | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> tuple[Value, ...]:
    length = x.shape[axis_of(axis, x.ndim)]
    if not split:
        most = size.ceil_div(length, outputs)
        split = [size.minimum(most, size.maximum(length - part * most, 0)) for part in range(outputs)]
    if not size.equal(sum(split), length) or any(size.less(part, 0) for part in split):
        raise ShapeError(f"cannot split an axis of size {length} into {split}")
    starts = itertools.accumulate(split, initial=0)
    return tuple(views.narrow(x, axis, start, part) for start, part in zip(starts, split, strict=False))


@operator("Slice")
def slice_(
    x: Value, starts: list[Dim], ends: list[Dim], axes: list[int] | None = None, steps: list[int] | None = None
) -> Value:
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        if step < 0 and size.less(start, -x.shape[axis]):
            start = 0  # where Python would take nothing
        x = views.slice_axis(x, axis, start, end, step)
    return x
