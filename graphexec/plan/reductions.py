"""Reductions: one run of axes at a time, of those that are neighbours in memory."""

import itertools
from collections.abc import Iterator, Sequence

from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, product, sample
from graphexec.ops.reductions import Reduce
from graphexec.plan.lowering import Planner
from graphexec.plan.tensor import Tensor


def densely(planner: Planner, value: Value) -> tuple[Tensor, list[int]]:
    """`value` with no gaps, and its axes from the outermost in memory to the innermost."""
    x = planner.tensor(value)
    if x.transpose(x.memory_order).is_dense:
        return x, x.memory_order
    return planner.dense(value), list(range(value.ndim))


def passes(op: Reduce, shape: Sequence[Dim], order: Sequence[int]) -> Iterator[tuple[Dim, Dim, Dim]]:
    """Each reduces the middle axis of (outer, length, inner). The longest comes first, and leaves the least to do."""
    long_axes = (axis for axis in order if shape[axis] != 1)
    groups = itertools.groupby(long_axes, op.axes.__contains__)
    runs = [(is_reduced, product(shape[axis] for axis in axes)) for is_reduced, axes in groups]
    if not any(is_reduced for is_reduced, _ in runs):
        runs.insert(0, (True, 1))
    lengths = [length for _, length in runs]
    for position in sorted(range(len(runs)), key=lambda position: -sample(lengths[position])):
        if runs[position][0]:
            yield product(lengths[:position]), lengths[position], product(lengths[position + 1 :])
            lengths[position] = 1
