"""Ops that only re-index: a plan turns them into strides and moves nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, Shape
from graphexec.ops.operands import Axes, axes_of, axis_of, sizes_of


class Walk(NamedTuple):
    """An axis of a view: `length` steps of `step` along the operand's axis `source`, or on the spot if None."""

    source: int | None
    length: Dim
    step: int = 1


class View(Op):
    """Any mix of slice, transpose and broadcast. An axis that no walk follows stays at its start."""

    starts: Shape
    walks: tuple[Walk, ...]
    moves_elements = True

    def infer(self, x: Value) -> TensorType:
        shape = tuple(walk.length for walk in self.walks)
        if any(isinstance(length, int) and length < 0 for length in shape):
            raise ShapeError(f"a view of shape {x.shape} cannot have the shape {shape}")
        return TensorType(x.dtype, shape)

    def reference(self, x: Array) -> Array:
        shape = [size.sample(walk.length) for walk in self.walks]
        if 0 in shape:
            return np.empty(shape, x.dtype)
        steps = {walk.source: walk.step for walk in self.walks}
        corner = x[(*(slice(start, None, steps.get(axis)) for axis, start in enumerate(self.starts)), ...)]
        strides = [0 if walk.source is None else corner.strides[walk.source] for walk in self.walks]
        raw = corner.view(f"V{x.itemsize}") if x.dtype.isbuiltin == 2 else corner  # as_strided loses user dtypes
        return np.lib.stride_tricks.as_strided(raw, shape, strides, writeable=False).view(x.dtype)

    def permutation(self, shape: Shape) -> tuple[int, ...] | None:
        """The order of axes, if on an operand of `shape` this view is a transpose and nothing more."""
        order = tuple(w.source for w in self.walks if w.source is not None and w[1:] == (shape[w.source], 1))
        return order if len(order) == len(self.walks) == len(shape) and all(s == 0 for s in self.starts) else None

    def inverse(self, shapes: Sequence[tuple[int, ...]], index: int) -> Callable[[Array], Array] | None:
        order = self.permutation(shapes[0])
        return None if order is None else lambda result: result.transpose(np.argsort(order))

    def after(self, inner: "View") -> "View":
        """The one view that does `inner`, then this."""
        starts = list(inner.starts)
        for start, walk in zip(self.starts, inner.walks, strict=True):
            if walk.source is not None:
                starts[walk.source] += start * walk.step
        walks = []
        for walk in self.walks:
            under = Walk(None, 1) if walk.source is None else inner.walks[walk.source]
            walks.append(Walk(under.source, walk.length, 1 if under.source is None else under.step * walk.step))
        return View(tuple(starts), tuple(walks))


class Reshape(Op):
    shape: Shape
    moves_elements = True

    def infer(self, x: Value) -> TensorType:
        if not size.equal(x.size, size.product(self.shape)) or any(size.less(n, 0) for n in self.shape):
            raise ShapeError(f"cannot reshape {x.shape} to {self.shape}")
        return TensorType(x.dtype, self.shape)

    def reference(self, x: Array) -> Array:
        shape = [size.sample(n) for n in self.shape]
        if x.ndim > 2 and shape[-1:] == [x.shape[-1]] and x.strides[-1] > max(x.strides[:-1]):
            # A file holds each filter together. Keeping it so makes any copy several times quicker.
            return np.moveaxis(np.moveaxis(x, -1, 0).reshape(shape[-1], *shape[:-1]), 0, -1)
        return x.reshape(shape)

    def inverse(self, shapes: Sequence[tuple[int, ...]], index: int) -> Callable[[Array], Array]:
        return lambda result: result.reshape(shapes[0])


def view(x: Value, walks: Sequence[Walk], starts: Shape | None = None) -> Value:
    """Apply a view, merged with one that made `x`."""
    op = View((0,) * x.ndim if starts is None else starts, tuple(walks))
    if x.graph.simplifies and isinstance(x.op, View):
        op = op.after(x.op)
        x = x.node.inputs[0]
    return x if op.permutation(x.shape) == tuple(range(x.ndim)) else op(x)


def reshape(x: Value, shape: Dim | Sequence[Dim]) -> Value:
    """One size may be -1, for whatever remains."""
    sizes = list(sizes_of(shape))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = size.resolve(x.size) // size.resolve(-size.product(sizes))
    if x.graph.simplifies and isinstance(x.op, Reshape):
        Reshape(tuple(sizes)).infer(x)  # so that an error names the shape that the caller sees
        x = x.node.inputs[0]
    return x if tuple(sizes) == x.shape else Reshape(tuple(sizes))(x)


def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    order = range(x.ndim)[::-1] if axes is None else [axis_of(axis, x.ndim) for axis in axes]
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"transpose: axes {axes} are not an order of the axes of shape {x.shape}")
    return view(x, [Walk(axis, x.shape[axis]) for axis in order])


def moveaxis(x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    moved, places = ([axis_of(a, x.ndim) for a in np.ravel(axes)] for axes in (source, destination))
    if len(moved) != len(set(places)):
        raise ShapeError(f"cannot move axes {source} to {destination}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=False)):
        order.insert(place, axis)
    return transpose(x, order)


def swapaxes(x: Value, axis1: int, axis2: int) -> Value:
    order = list(range(x.ndim))
    a = axis_of(axis1, x.ndim)
    b = axis_of(axis2, x.ndim)
    order[a], order[b] = b, a
    return transpose(x, order)


def broadcast_to(x: Value, shape: Dim | Sequence[Dim]) -> Value:
    shape = sizes_of(shape)
    walks = []
    for axis, length in enumerate(shape, x.ndim - len(shape)):
        if axis >= 0 and (x.shape[axis] == length or (x.shape[axis] != 1 and size.equal(x.shape[axis], length))):
            walks.append(Walk(axis, x.shape[axis]))
        elif (axis < 0 or size.equal(x.shape[axis], 1)) and not size.less(length, 0):
            walks.append(Walk(None, length))
    if not x.ndim <= len(walks) == len(shape):
        raise ShapeError(f"cannot broadcast {x.shape} to {tuple(shape)}")
    return view(x, walks)


def expand_dims(x: Value, axis: int | Sequence[int]) -> Value:
    shape = list(x.shape)
    for position in axes_of(axis, x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)):
        shape.insert(position, 1)
    return reshape(x, shape)


def squeeze(x: Value, axis: Axes = None) -> Value:
    axes = [a for a, n in enumerate(x.shape) if size.equal(n, 1)] if axis is None else axes_of(axis, x.ndim)
    if not all(size.equal(x.shape[a], 1) for a in axes):
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} is not of size 1")
    return reshape(x, [n for a, n in enumerate(x.shape) if a not in axes])


def narrow(x: Value, axis: int, start: Dim, length: Dim, step: int = 1) -> Value:
    """`length` elements of one axis from `start`. The caller vouches that they exist."""
    axis = axis_of(axis, x.ndim)
    walks = [Walk(a, length, step) if a == axis else Walk(a, n) for a, n in enumerate(x.shape)]
    return view(x, walks, tuple(start if a == axis else 0 for a in range(x.ndim)))


BEYOND_ANY_SIZE = 2**31 - 1  # exporters spell "to the end" as INT32_MAX or INT64_MAX


def slice_axis(x: Value, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Value:
    """Python's `start:stop:step` on one axis."""
    if step == 0:
        raise ArgumentError("a slice's step cannot be 0")
    length = x.shape[axis_of(axis, x.ndim)]
    first, last = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= BEYOND_ANY_SIZE and size.sample(length) < BEYOND_ANY_SIZE:
            return last if bound > 0 else first
        return size.maximum(bound + length, first) if size.less(bound, 0) else size.minimum(bound, last)

    begin, end = clamped(start, first if step > 0 else last), clamped(stop, last if step > 0 else first)
    span = size.maximum(end - begin if step > 0 else begin - end, 0)
    step = max(-BEYOND_ANY_SIZE, min(step, BEYOND_ANY_SIZE))
    return narrow(x, axis, begin, size.ceil_div(span, abs(step)), step)


def select(x: Value, axis: int, position: Dim) -> Value:
    """One position of an axis, which disappears. The caller vouches that it exists."""
    walks = [Walk(a, n) for a, n in enumerate(x.shape) if a != axis]
    return view(x, walks, tuple(position if a == axis else 0 for a in range(x.ndim)))


def flip(x: Value, axis: Axes = None) -> Value:
    for a in axes_of(axis, x.ndim):
        x = narrow(x, a, x.shape[a] - 1, x.shape[a], -1)
    return x
