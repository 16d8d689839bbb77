"""What views and reshapes do to axes. Sizes are compared by their spelling, so nothing here leaves a guard."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, is_static, sample
from graphexec.ops.views import Reshape, View, Walk, broadcast_to, reshape, view


class AxisGroup(NamedTuple):
    """Axes before a reshape, and the axes after it that span the same elements."""

    old: tuple[int, ...]
    new: tuple[int, ...]


@functools.lru_cache(maxsize=256)  # every layer of a model asks the same
def axis_groups(old: Shape, new: Shape) -> tuple[AxisGroup, ...]:
    """A reshape as the most independent parts that it has. Axes of size 1 are in none."""
    old_axes, new_axes = long_axes(old), long_axes(new)
    old_spans = list(itertools.accumulate((old[axis] for axis in old_axes), operator.mul))
    new_spans = list(itertools.accumulate((new[axis] for axis in new_axes), operator.mul))
    cuts = [
        (count, new_spans.index(span) + 1)
        for count, span in enumerate(old_spans[:-1], 1)
        if span in new_spans[:-1] and 0 not in old
    ]
    bounds = itertools.pairwise([(0, 0), *cuts, (len(old_axes), len(new_axes))])
    groups = (AxisGroup(old_axes[a:c], new_axes[b:d]) for (a, b), (c, d) in bounds)
    return tuple(group for group in groups if group.old or group.new)


def finest_shape(old: Shape, new: Shape) -> Shape:
    """`old`, with its axes split wherever `new` splits them evenly, so that what is left of the reshape only merges."""
    splits: dict[int, list[int]] = {}
    for group in axis_groups(old, new):
        before, after = [old[axis] for axis in group.old], [new[axis] for axis in group.new]
        if len(after) == 1 or not is_static(before + after) or 0 in before:
            continue
        ends, cuts = (list(itertools.accumulate(map(sample, side), operator.mul)) for side in (before, after))
        if any(high % low for low, high in itertools.pairwise(sorted({*ends, *cuts}))):
            continue
        for axis, start, end in zip(group.old, [1, *ends], ends, strict=False):
            bounds = [start, *(cut for cut in cuts if start < cut < end), end]
            splits[axis] = [high // low for low, high in itertools.pairwise(bounds)]
    return tuple(part for axis, length in enumerate(old) for part in splits.get(axis, [length]))


def long_axes(shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(shape) if length != 1)


def with_rank(x: Value, rank: int) -> Value:
    """`x` with the leading axes that broadcasting would give it."""
    return x if x.ndim == rank else reshape(x, (1,) * (rank - x.ndim) + x.shape)


def widened(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else broadcast_to(x, shape)


def unbroadcast(x: Value) -> Value:
    """`x` with each axis that only repeats cut to size 1."""
    op = x.op
    if not isinstance(op, View) or all(walk.source is not None or walk.length == 1 for walk in op.walks):
        return x
    return view(x.node.inputs[0], [Walk(None, 1) if walk.source is None else walk for walk in op.walks], op.starts)


def reshape_operand(operand: Value, old: Shape, new: Shape) -> Value:
    """An operand that broadcasts to `old`, made to broadcast to its reshape `new`, and repeated as little as can be."""
    if old == new or operand.ndim == 0:
        return operand
    operand = with_rank(operand, len(old))
    before: list[Dim] = [1] * len(old)
    after: list[Dim] = [1] * len(new)
    for group in axis_groups(old, new):
        if any(operand.shape[axis] != 1 for axis in group.old):
            for axis in group.old:
                before[axis] = old[axis]
            for axis in group.new:
                after[axis] = new[axis]
    return reshape(widened(operand, tuple(before)), after)


def keeps_matrices(x: Value) -> bool:
    """Whether `x` reshapes only the axes before the last two."""
    return isinstance(x.op, Reshape) and x.ndim >= 2 and x.shape[-2:] == x.node.inputs[0].shape[-2:]


def axis_order(x: Value) -> tuple[int, ...] | None:
    """The order of axes, if `x` is a transpose of a tensor or of a slice of one."""
    op = x.op
    if not isinstance(op, View) or len(op.walks) != len(op.starts):
        return None
    order = tuple(walk.source for walk in op.walks if walk.source is not None)
    return order if len(order) == x.ndim and order != tuple(range(x.ndim)) else None


def inverse_order(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
