"""Reading and writing elements at positions that a tensor gives. Negative indices count from the end."""

from typing import Literal

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Shape
from graphexec.ops.movement import Take, iota, require_in_range, require_integers
from graphexec.ops.operands import Operand, as_value, axis_of, graph_of, require_one_dtype
from graphexec.ops.views import broadcast_to, expand_dims, reshape

Combine = Literal["none", "add", "mul", "max", "min"]
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _require_within(name: str, x: Value, indices: Value, axis: int) -> None:
    require_integers(name, indices)
    if indices.ndim != x.ndim or any(a != axis and size.less(n, indices.shape[a]) for a, n in enumerate(x.shape)):
        raise ShapeError(f"{name}: indices of shape {indices.shape} do not fit shape {x.shape} along axis {axis}")


def _positions(indices: Array, axis: int, length: int) -> tuple[Array, ...]:
    require_in_range(indices, length)
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = indices.astype(INT64, copy=False)
    return tuple(grid)


class TakeAlong(Op):
    """For each index, the element at the index's own position, except along `axis`, where the index counts."""

    axis: int

    def infer(self, x: Value, indices: Value) -> TensorType:
        _require_within("take_along_axis", x, indices, self.axis)
        return TensorType(x.dtype, indices.shape)

    def reference(self, x: Array, indices: Array) -> Array:
        return x[_positions(indices, self.axis, x.shape[self.axis])]


class Scatter(Op):
    """A copy of `x` with updates combined, in order, into the elements that `TakeAlong` would read."""

    axis: int
    combine: Combine = "none"

    def infer(self, x: Value, indices: Value, updates: Value) -> TensorType:
        if self.combine not in ("none", *_UFUNCS):
            raise ArgumentError(f"scatter: reduce must be none, add, mul, max or min, got {self.combine!r}")
        _require_within("scatter", x, indices, self.axis)
        if not size.same_shape(indices.shape, updates.shape):
            raise ShapeError(f"scatter: indices of shape {indices.shape} do not fit updates of shape {updates.shape}")
        return TensorType(require_one_dtype("scatter", x, updates), x.shape)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        positions = _positions(indices, self.axis, x.shape[self.axis])
        if self.combine == "none":
            result[tuple(axis.ravel() for axis in np.broadcast_arrays(*positions))] = updates.ravel()
        else:
            _UFUNCS[self.combine].at(result, positions, updates)
        return result


class SumMessages(Op):
    """A copy of the matrix `x`, with row `sources[e]` of `table` added to row `targets[e]` for each edge in order.

    Any weights are (edges, heads). Each scales an equal part of its edge's row.
    """

    def infer(self, x: Value, *others: Value) -> TensorType:
        return x.type

    def expand(self, x: Value, targets: Value, table: Value, sources: Value, weights: Value | None = None) -> Value:
        messages = Take(0)(table, sources)
        if weights is not None:
            by_head = reshape(messages, (*weights.shape, x.shape[1] // weights.shape[1]))
            messages = reshape(by_head * expand_dims(weights, -1), messages.shape)
        return Scatter(0, "add")(x, broadcast_to(expand_dims(targets, -1), messages.shape), messages)


class FlatIndex(Op):
    """Each row of the last axis, a position in a tensor of `shape`, as a position in that tensor flattened."""

    shape: Shape

    def infer(self, indices: Value) -> TensorType:
        require_integers("indexing", indices)
        return TensorType(INT64, indices.shape[:-1])

    def reference(self, indices: Array) -> Array:
        flat = np.zeros(indices.shape[:-1], INT64)
        for axis, length in enumerate(map(size.sample, self.shape)):
            require_in_range(indices[..., axis], length)
            flat = flat * length + indices[..., axis].astype(INT64) % length
        return flat


def take_along_axis(x: Operand, indices: Operand, axis: int = -1) -> Value:
    """As in NumPy, `x` and `indices` broadcast on the other axes."""
    graph = graph_of(x, indices)
    x, indices = as_value(graph, x), as_value(graph, indices)
    if indices.ndim != x.ndim:
        raise ShapeError(f"take_along_axis: indices of shape {indices.shape} do not fit shape {x.shape}")
    axis = axis_of(axis, x.ndim)
    common = size.broadcast_shapes(*((*v.shape[:axis], 1, *v.shape[axis + 1 :]) for v in (x, indices)))
    x, indices = (broadcast_to(v, (*common[:axis], v.shape[axis], *common[axis + 1 :])) for v in (x, indices))
    return TakeAlong(axis)(x, indices)


def gather(x: Value, axis: int, indices: Operand) -> Value:
    """As in PyTorch, nothing broadcasts, and `indices` may be smaller than `x` on any axis."""
    return TakeAlong(axis_of(axis, x.ndim))(x, as_value(x.graph, indices))


def scatter(x: Value, axis: int, indices: Operand, updates: Operand, reduce: Combine = "none") -> Value:
    """The inverse of `gather`. With no reduction, the last update of an element wins."""
    indices = as_value(x.graph, indices)
    updates = broadcast_to(as_value(x.graph, updates, x.dtype), indices.shape)
    return Scatter(axis_of(axis, x.ndim), reduce)(x, indices, updates)


def scatter_slices(x: Value, axis: int, indices: Value, updates: Value, reduce: Combine = "none") -> Value:
    """The inverse of `take`: each index places a whole slice."""
    axis = axis_of(axis, x.ndim)
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]
    shape = (size.product(outer), indices.size, size.product(inner))
    updates = reshape(broadcast_to(updates, (*outer, *indices.shape, *inner)), shape)
    spread = broadcast_to(reshape(indices, (indices.size, 1)), shape)
    return reshape(Scatter(1, reduce)(reshape(x, (shape[0], x.shape[axis], shape[2])), spread, updates), x.shape)


def _as_rows(name: str, x: Value, indices: Value, batch_dims: int) -> tuple[Value, Value]:
    """`x` with its batch axes and the indexed ones merged, and the indices into that one axis."""
    batch = x.shape[:batch_dims]
    fits = 0 <= batch_dims < indices.ndim and size.same_shape(batch, indices.shape[:batch_dims])
    if not fits or (end := batch_dims + size.specialise(indices.shape[-1])) > x.ndim:
        raise ShapeError(f"{name}: indices of shape {indices.shape} do not fit shape {x.shape}")
    flat = FlatIndex(x.shape[batch_dims:end])(indices)
    if batch_dims:
        starts = reshape(iota(x.graph, size.product(batch)) * size.product(x.shape[batch_dims:end]), batch)
        flat = flat + expand_dims(starts, range(batch_dims, flat.ndim))
    return reshape(x, (size.product(x.shape[:end]), *x.shape[end:])), flat


def gather_nd(x: Value, indices: Operand, batch_dims: int = 0) -> Value:
    """Each row of the last axis of `indices` indexes the axes of `x` that follow its `batch_dims`."""
    return Take(0)(*_as_rows("gather_nd", x, as_value(x.graph, indices), batch_dims))


def scatter_nd(x: Value, indices: Operand, updates: Operand, reduce: Combine = "none") -> Value:
    """The inverse of `gather_nd`."""
    rows, flat = _as_rows("scatter_nd", x, as_value(x.graph, indices), 0)
    return reshape(scatter_slices(rows, 0, flat, as_value(x.graph, updates, x.dtype), reduce), x.shape)
