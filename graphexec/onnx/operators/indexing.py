"""Operators that pick or place elements by index."""

from __future__ import annotations

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.onnx.registry import operator
from graphexec.ops.movement import iota, take
from graphexec.ops.operands import axis_of
from graphexec.ops.views import reshape, select


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(x, indices, axis)


def _flat_positions(x: Value, indices: list[Value]) -> Value:
    """Positions in the first `len(indices)` axes of `x`, taken as one axis."""
    # Taking from a count checks each index and turns negative ones round.
    positions = take(iota(x.graph, x.shape[0]), indices[0], 0)
    for length, index in zip(x.shape[1:], indices[1:], strict=False):
        positions = positions * length + take(iota(x.graph, length), index, 0)
    return positions


def _counts(x: Value, axis: int, rank: int) -> Value:
    return reshape(iota(x.graph, x.shape[axis]), (x.shape[axis], *[1] * (rank - axis - 1)))


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    depth = size.specialise(indices.shape[-1])
    if not 0 <= batch_dims < batch_dims + depth <= x.ndim:
        raise ShapeError(f"indices of shape {indices.shape} do not fit shape {x.shape}")
    batches = [_counts(indices, axis, indices.ndim - 1) for axis in range(batch_dims)]
    positions = _flat_positions(x, batches + [select(indices, indices.ndim - 1, axis) for axis in range(depth)])
    depth += batch_dims
    return take(reshape(x, (size.product(x.shape[:depth]), *x.shape[depth:])), positions, 0)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    along = [indices if a == axis_of(axis, x.ndim) else _counts(indices, a, x.ndim) for a in range(x.ndim)]
    return take(x, _flat_positions(x, along))
