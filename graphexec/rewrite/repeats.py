"""Multiply once the features that many rows share, such as a candidate's beside each item of a user's history."""

import itertools

from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import is_static, sample
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, concatenate
from graphexec.ops.views import narrow
from graphexec.ops.windows import Conv, Slide
from graphexec.rewrite.engine import Rules, is_shared
from graphexec.rewrite.shapes import unbroadcast

rules = Rules()

_FEWEST_FEATURES = 32  # to repay one more addition to each result
_FEWEST_REPEATS = 4


@rules.on(MatMul, Conv)
def multiply_repeated_part_once(op: MatMul | Conv, result: Value, x: Value, weights: Value) -> Value | None:
    is_dense_layer = op == Conv((Slide(1),) * (x.ndim - 2)) if isinstance(op, Conv) else weights.ndim == 2
    if not is_dense_layer or not weights.data or x.op != Concat(x.ndim - 1) or x.dtype != FLOAT32 or is_shared(x):
        return None
    parts = x.node.inputs
    widths = [part.shape[-1] for part in parts]
    if len(parts) < 2 or not is_static(widths):
        return None
    starts = itertools.accumulate(widths, initial=0)
    rows = [narrow(weights, -2, start, width) for start, width in zip(starts, widths, strict=False)]
    for index, distinct in enumerate(map(unbroadcast, parts)):
        is_wide = distinct.shape[-1] == widths[index] and sample(widths[index]) >= _FEWEST_FEATURES
        if is_wide and sample(parts[index].size) >= _FEWEST_REPEATS * sample(distinct.size):
            once = op(distinct, rows.pop(index))
            rest = op(concatenate([*parts[:index], *parts[index + 1 :]], -1), concatenate(rows, -2))
            return rest + once
    return None
