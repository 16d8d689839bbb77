"""Ops that build a tensor from the elements of others, or from counting."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from graphexec.errors import DTypeError, OutOfRangeError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, Array, TensorType, as_dtype
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim
from graphexec.ops.operands import Operand, as_value, axis_of, graph_of, promote, require_one_dtype
from graphexec.ops.views import Walk, broadcast_to, expand_dims, reshape, select, transpose, view


class Iota(Op):
    """0, 1, ... count - 1."""

    count: Dim

    def infer(self) -> TensorType:
        return TensorType(INT64, (self.count,))

    def reference(self) -> Array:
        return np.arange(size.sample(self.count), dtype=INT64)


class Concat(Op):
    axis: int
    moves_elements = True

    def infer(self, *parts: Value) -> TensorType:
        axis = self.axis
        first = parts[0].shape
        for part in parts[1:]:
            others = part.shape[:axis] + part.shape[axis + 1 :]
            if part.ndim != len(first) or not size.same_shape(others, first[:axis] + first[axis + 1 :]):
                raise ShapeError(f"cannot concatenate shapes {first} and {part.shape} along axis {axis}")
        length = sum(part.shape[axis] for part in parts)
        return TensorType(require_one_dtype("concatenate", *parts), (*first[:axis], length, *first[axis + 1 :]))

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def inverse(self, shapes: Sequence[tuple[int, ...]], index: int) -> Callable[[Array], Array]:
        bounds = np.cumsum([shape[self.axis] for shape in shapes])
        return lambda result: np.split(result, bounds, self.axis)[index]


class Interleave(Op):
    """Undo slicing with these steps, one for each axis. There is a part for each start, in row-major order."""

    steps: tuple[int, ...]

    def infer(self, *parts: Value) -> TensorType:
        shape = []
        for axis, step in enumerate(self.steps):
            apart = math.prod(self.steps[axis + 1 :])
            shape.append(sum(part.shape[axis] for part in parts[: step * apart : apart]))
        return TensorType(parts[0].dtype, tuple(shape))

    def expand(self, *parts: Value) -> Value:
        largest = parts[0].shape
        axes = range(len(self.steps))
        padded = [pad_constant(part, [(0, largest[axis] - part.shape[axis]) for axis in axes]) for part in parts]
        stacked = reshape(concatenate([expand_dims(part, 0) for part in padded]), (*self.steps, *largest))
        woven = transpose(stacked, [each for axis in axes for each in (len(axes) + axis, axis)])
        whole = reshape(woven, [length * step for length, step in zip(largest, self.steps, strict=True)])
        return view(whole, list(itertools.starmap(Walk, enumerate(self.infer(*parts).shape))))


class Pad(Op):
    """Surround `x` with a scalar: (before, after) elements on each axis."""

    widths: tuple[tuple[Dim, Dim], ...]

    def infer(self, x: Value, fill: Value) -> TensorType:
        if len(self.widths) != x.ndim or any(size.less(width, 0) for pair in self.widths for width in pair):
            raise ShapeError(f"cannot pad shape {x.shape} by {self.widths}")
        shape = tuple(n + before + after for n, (before, after) in zip(x.shape, self.widths, strict=True))
        return TensorType(require_one_dtype("pad", x, fill), shape)

    def reference(self, x: Array, fill: Array) -> Array:
        widths = [(size.sample(before), size.sample(after)) for before, after in self.widths]
        result = np.full([n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)], fill, x.dtype)
        result[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True))] = x
        return result

    def permuted(self, order: tuple[int, ...]) -> Op:
        return Pad(tuple(self.widths[order.index(axis)] for axis in range(len(order))))


class Take(Op):
    """NumPy's `take` along one axis. Negative indices count from the end."""

    axis: int

    def infer(self, x: Value, indices: Value) -> TensorType:
        require_integers("take", indices)
        return TensorType(x.dtype, (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def reference(self, x: Array, indices: Array) -> Array:
        require_in_range(indices, x.shape[self.axis])
        return np.take(x, indices.astype(INT64, copy=False), self.axis)

    def fold_sizes(self, *elements: Array) -> Array | None:
        x, indices = elements
        return np.asarray(self.reference(x, indices.astype(INT64)), object) if size.is_static(indices.flat) else None


def out_of_range(index: int, length: int) -> OutOfRangeError:
    """A negative length stands for a table of keys."""
    if length < 0:
        return OutOfRangeError("its input has a category that the model does not know")
    return OutOfRangeError(f"index {index} is out of range for an axis of size {length}")


def require_integers(name: str, indices: Value) -> None:
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"{name}: expected integer indices, got {indices.dtype}")


def require_in_range(indices: Array, length: int) -> None:
    outside = indices[(indices < -length) | (indices >= length)]
    if outside.size:
        raise out_of_range(int(outside[0]), length)


def iota(graph: Graph, count: Dim) -> Value:
    return graph.apply(Iota(count))[0]


def concatenate(parts: Sequence[Operand], axis: int | None = 0) -> Value:
    values = promote(*parts)
    if axis is None:
        return concatenate([reshape(value, -1) for value in values])
    op = Concat(axis_of(axis, values[0].ndim))
    op.infer(*values)
    values = [value for value in values if value.shape[op.axis] != 0] or values[:1]
    return op(*values) if len(values) > 1 else values[0]


def pad_constant(x: Value, widths: Sequence[tuple[Dim, Dim]], fill: Operand = 0) -> Value:
    if len(widths) == x.ndim and all(pair == (0, 0) for pair in widths):
        return x
    return Pad(tuple(widths))(x, reshape(as_value(x.graph, fill, x.dtype), ()))


def pad_axis(x: Value, axis: int, before: Dim, after: Dim, fill: Operand = 0) -> Value:
    return pad_constant(x, [(before, after) if a == axis else (0, 0) for a in range(x.ndim)], fill)


def take(x: Operand, indices: Operand, axis: int | None = None) -> Value:
    graph = graph_of(x, indices)
    x, indices = as_value(graph, x), as_value(graph, indices)
    x, axis = (reshape(x, -1), 0) if axis is None else (x, axis_of(axis, x.ndim))
    if indices.ndim == 0 and (elements := indices.elements) is not None and indices.dtype.kind != "b":
        position = elements.item()
        length = x.shape[axis]
        if size.less(position, -length) or not size.less(position, length):
            raise out_of_range(size.sample(position), size.sample(length))
        return select(x, axis, position + length if size.less(position, 0) else position)
    return Take(axis)(x, indices)


def full_like(x: Value, fill_value: Operand, dtype: DTypeLike | None = None) -> Value:
    return broadcast_to(as_value(x.graph, fill_value, x.dtype if dtype is None else as_dtype(dtype)), x.shape)
