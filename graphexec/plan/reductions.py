"""Reductions: one run of neighbouring axes at a time, in the order in which the axes lie in memory."""

import itertools
from collections.abc import Callable

from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, product, sample
from graphexec.ops.reductions import Reduce
from graphexec.plan.lowering import Planner
from graphexec.plan.tensor import Tensor

# Takes dense memory and its (outer, length, inner), and emits the steps that reduce the middle axis.
ReduceRun = Callable[[Tensor, Dim, Dim, Dim], Tensor]


def reduce_by_runs(planner: Planner, op: Reduce, value: Value, output: Value, reduce_run: ReduceRun) -> None:
    x = planner.tensor(value)
    order = sorted(range(value.ndim), key=lambda axis: -sample(x.strides[axis]))
    if not x.transpose(order).is_dense:
        x, order = planner.dense(value), list(range(value.ndim))
    runs = [
        (reduced, product(value.shape[a] for a in axes))
        for reduced, axes in itertools.groupby(order, op.axes.__contains__)
    ]
    lengths = [length for _, length in runs]
    for position, (reduced, length) in enumerate(runs):
        if reduced:
            x = reduce_run(x, product(lengths[:position]), length, product(lengths[position + 1 :]))
            lengths[position] = 1
    planner.alias(output, Tensor.dense(x.buffer, output.type, order))
