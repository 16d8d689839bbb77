"""Simplify views and reshapes, towards one form: a view of a reshape, with either left out where it does nothing."""

import itertools

import numpy as np

from graphexec.ir import size
from graphexec.ir.data import SMALL
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ops import formulas
from graphexec.ops.elementwise import formula_of
from graphexec.ops.movement import Concat, Iota, Pad, Take, concatenate
from graphexec.ops.scatter import TakeAlong
from graphexec.ops.views import Reshape, View, Walk, narrow, reshape, view
from graphexec.rewrite.engine import Rules
from graphexec.rewrite.shapes import axis_groups, long_axes, unbroadcast, widened

rules = Rules()


@rules.on(View)
def merge_views(op: View, result: Value, x: Value) -> Value | None:
    return view(x, op.walks, op.starts) if isinstance(x.op, View) else None


@rules.on(View)
def view_in_order_is_reshape(op: View, result: Value, x: Value) -> Value | None:
    whole = [Walk(axis, x.shape[axis]) for axis in long_axes(x.shape)]
    in_order = [walk for walk in op.walks if walk.length != 1] == whole and all(start == 0 for start in op.starts)
    return reshape(x, result.shape) if in_order else None


@rules.on(View)
def view_one_part(op: View, result: Value, x: Value) -> Value | None:
    """A view that stays inside one part of a concatenation does not need the others."""
    if not isinstance(x.op, Concat):
        return None
    axis = x.op.axis
    first = op.starts[axis]
    last = first + sum((walk.length - 1) * walk.step for walk in op.walks if walk.source == axis)
    for part in x.node.inputs:
        length = part.shape[axis]
        if not (isinstance(first, int) and isinstance(last, int) and isinstance(length, int)):
            break
        if 0 <= first < length and 0 <= last < length:
            return view(part, op.walks, (*op.starts[:axis], first, *op.starts[axis + 1 :]))
        first, last = first - length, last - length
    return None


@rules.on(Reshape)
def merge_reshapes(op: Reshape, result: Value, x: Value) -> Value | None:
    return reshape(x, op.shape) if isinstance(x.op, Reshape) or x.shape == op.shape else None


@rules.on(Reshape)
def reshape_before_view(op: Reshape, result: Value, x: Value) -> Value | None:
    """Split and merge the axes under a view instead, so that the view can meet the next one."""
    inner = x.op
    if not isinstance(inner, View) or 0 in op.shape:
        return None
    source = x.node.inputs[0]
    source_axes = long_axes(source.shape)
    walks = [Walk(None, length) for length in op.shape]
    # What each axis of the source becomes: for each part, its size, its start, and the result's axis that walks it.
    parts: dict[int, list[tuple[Dim, Dim, int | None]]] = {
        axis: [(source.shape[axis], inner.starts[axis], None)] for axis in source_axes
    }
    for old, new in axis_groups(x.shape, op.shape):
        followed = [walk.source for axis in old if (walk := inner.walks[axis]).source is not None]
        if not followed:
            continue
        first = followed[0]
        if first not in parts:
            return None
        if len(old) == len(new) == 1:
            parts[first] = [(source.shape[first], inner.starts[first], new[0])]
            walks[new[0]] = inner.walks[old[0]]
            continue
        run = source_axes[source_axes.index(first) :][: len(old)]
        if [(inner.walks[axis], 0) for axis in old] != [(Walk(a, source.shape[a]), inner.starts[a]) for a in run]:
            return None
        parts.update({axis: [] for axis in run})
        parts[first] = [(op.shape[axis], 0, axis) for axis in new]
    axes = [part for axis in source_axes for part in parts[axis]]
    for axis, length in enumerate(op.shape):
        if length == 1:  # with a source of its own, it leaves a transpose a transpose
            axes.insert(min(axis, len(axes)), (1, 0, axis))
    for position, (_, _, walker) in enumerate(axes):
        if walker is not None:
            walks[walker] = walks[walker]._replace(source=position)
    return view(reshape(source, [length for length, _, _ in axes]), walks, tuple(start for _, start, _ in axes))


@rules.on(Concat)
def drop_empty_parts(op: Concat, result: Value, *parts: Value) -> Value | None:
    return concatenate(parts, op.axis) if len(parts) == 1 or any(part.shape[op.axis] == 0 for part in parts) else None


@rules.on(Concat)
def rejoin_halves(op: Concat, result: Value, *parts: Value) -> Value | None:
    """Neighbours that a split made of one tensor are that tensor, which can then be written in place."""
    for index, (first, second) in enumerate(itertools.pairwise(parts)):
        if isinstance(first.op, View) and (whole := first.node.inputs[0]).ndim == result.ndim:
            cut, rest = first.shape[op.axis], second.shape[op.axis]
            if whole.shape[op.axis] != cut + rest:
                continue
            if first is narrow(whole, op.axis, 0, cut) and second is narrow(whole, op.axis, cut, rest):
                return concatenate([*parts[:index], whole, *parts[index + 2 :]], op.axis)
    return None


@rules.on(Pad)
def drop_empty_padding(op: Pad, result: Value, x: Value, fill: Value) -> Value | None:
    return x if all(pair == (0, 0) for pair in op.widths) else None


@rules.on(Take)
def take_of_range_is_view(op: Take, result: Value, x: Value, indices: Value) -> Value | None:
    """The one guard is that the range lies inside the axis, which fails only where the model does."""
    indices = unbroadcast(indices)
    if (progression := _progression(indices)) is None:
        return None
    start, step = progression
    count = indices.size
    if size.less(start, 0) or size.less(x.shape[op.axis], start + (count - 1) * step + 1):
        return None
    shape = (*x.shape[: op.axis], *indices.shape, *x.shape[op.axis + 1 :])
    return widened(reshape(narrow(x, op.axis, start, count, step), shape), result.shape)


@rules.on(TakeAlong)
def narrow_to_indices(op: TakeAlong, result: Value, x: Value, indices: Value) -> Value | None:
    """Constant indices may reach only a part of an axis, as relative positions do. The rest can then be pruned."""
    length = x.shape[op.axis]
    if not indices.data or not indices.data.size or x.data or not isinstance(length, int):
        return None
    low, high = int(indices.data.array().min()), int(indices.data.array().max())
    if low < 0 or high >= length or 2 * (high + 1 - low) > length:
        return None
    return op(narrow(x, op.axis, low, high + 1 - low), indices - low)


def _progression(indices: Value, depth: int = 4) -> tuple[Dim, int] | None:
    """The start and the positive step of indices that, read in order, are evenly spaced."""
    op = indices.op
    operands = indices.node.inputs
    if isinstance(op, Iota):
        return 0, 1
    if indices.data and 0 < indices.data.size <= SMALL:
        flat = indices.data.array().ravel().astype(object)
        steps = set(np.diff(flat)) or {1}
        return (flat[0], min(steps)) if len(steps) == 1 and min(steps) > 0 else None
    if not operands or not depth or (inner := _progression(operands[0], depth - 1)) is None:
        return None
    start, step = inner
    if isinstance(op, Reshape):
        return inner
    if formula_of(indices) is formulas.add and indices.dtype.itemsize == 8:
        offset = operands[1].elements
        return (start + offset.item(), step) if offset is not None and offset.size == 1 else None
    if isinstance(op, View) and len(axes := long_axes(operands[0].shape)) == 1:
        walks = [walk for walk in op.walks if walk.length != 1]
        if len(walks) == 1 and walks[0].source == axes[0] and walks[0].step > 0:
            return start + op.starts[axes[0]] * step, step * walks[0].step
    return None
