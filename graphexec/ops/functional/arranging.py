"""NumPy's functions that join, cut, repeat and pad tensors."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ops import resample
from graphexec.ops.movement import concatenate, take
from graphexec.ops.operands import Axes, Operand, axis_of, integer, promote, sizes_of
from graphexec.ops.views import broadcast_to, expand_dims, narrow, reshape, select, slice_axis


def flatten(x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    """Merge the axes from `start_dim` to `end_dim`, both included."""
    first = axis_of(start_dim, x.ndim or 1)
    last = axis_of(end_dim, x.ndim or 1) + 1
    if first >= last:
        raise ArgumentError(f"flatten: axis {start_dim} comes after axis {end_dim}")
    return reshape(x, (*x.shape[:first], size.product(x.shape[first:last]), *x.shape[last:]))


def ravel(x: Value) -> Value:
    return reshape(x, x.size)


def stack(parts: Sequence[Operand], axis: int = 0) -> Value:
    values = promote(*parts)
    for value in values:
        if not size.same_shape(value.shape, values[0].shape):
            raise ShapeError(f"cannot stack shapes {values[0].shape} and {value.shape}")
    return concatenate([expand_dims(value, axis) for value in values], axis)


def unstack(x: Value, axis: int = 0) -> tuple[Value, ...]:
    axis = axis_of(axis, x.ndim)
    return tuple(select(x, axis, position) for position in range(size.specialise(x.shape[axis])))


def split(x: Value, indices_or_sections: int | Sequence[Dim], axis: int = 0) -> list[Value]:
    """Cut into a number of equal parts, or before each of some positions."""
    length = x.shape[axis_of(axis, x.ndim)]
    if isinstance(indices_or_sections, Iterable):
        bounds = [None, *sizes_of(indices_or_sections), None]
        return [slice_axis(x, axis, start, stop) for start, stop in itertools.pairwise(bounds)]
    count = integer(indices_or_sections)
    if count < 1 or not size.equal(length % count, 0):
        raise ShapeError(f"cannot split axis {axis} of shape {x.shape} into {count} equal parts")
    return [narrow(x, axis, length // count * part, length // count) for part in range(count)]


def tile(x: Value, reps: Dim | Sequence[Dim]) -> Value:
    counts = sizes_of(reps)
    counts, shape = (1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip(counts, shape, strict=True))
    # Each axis that is repeated gains one before it, along which it is broadcast.
    slots = reshape(x, [length for count, n in pairs for length in ((n,) if count == 1 else (1, n))])
    copies = broadcast_to(slots, [length for count, n in pairs for length in ((n,) if count == 1 else (count, n))])
    return reshape(copies, [count * n for count, n in pairs])


def repeat(x: Value, repeats: Dim | Sequence[int], axis: int | None = None) -> Value:
    """Repeat each element, all the same number of times or each its own."""
    x, axis = (reshape(x, -1), 0) if axis is None else (x, axis_of(axis, x.ndim))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if len(counts := sizes_of(repeats)) == 1:
        copies = broadcast_to(expand_dims(x, axis + 1), (*before, length, counts[0], *after))
        return reshape(copies, (*before, length * counts[0], *after))
    each = [integer(count) for count in counts]
    if not size.equal(length, len(each)) or min(each, default=0) < 0:
        raise ShapeError(f"cannot repeat axis {axis} of shape {x.shape} by {repeats}")
    return take(x, np.repeat(np.arange(len(each)), each), axis)


def roll(x: Value, shift: int | Sequence[int], axis: Axes = None) -> Value:
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    for amount, a in np.broadcast(shift, axis):
        length = x.shape[axis_of(a, x.ndim)]
        wrapped = int(amount) % size.maximum(length, 1)
        x = concatenate([narrow(x, a, length - wrapped, wrapped), narrow(x, a, 0, length - wrapped)], a)
    return x


def pad(x: Value, pad_width: Any, mode: str = "constant", *, constant_values: Operand = 0) -> Value:
    """`pad_width` is one width, one (before, after) pair, or a pair for each axis."""
    try:
        pairs = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2))
    except ValueError:
        raise ShapeError(f"cannot pad shape {x.shape} by {pad_width}") from None
    return resample.pad(x, [(before, after) for before, after in pairs], mode, constant_values)
