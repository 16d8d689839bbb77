"""Recognise rotary position embeddings."""

from graphexec.ir.graph import Value
from graphexec.ops import formulas
from graphexec.ops.attention import Rotary
from graphexec.ops.movement import Concat, concatenate
from graphexec.ops.views import View, view
from graphexec.rewrite.engine import Rules
from graphexec.rewrite.patterns import pattern

rules = Rules()


@pattern(rules, formulas.add, lambda x, low, high, cos, sin: concatenate([-high, low]) * sin + x * cos)
def recognise_rotary(x: Value, low: Value, high: Value, cos: Value, sin: Value, axis: int) -> Value | None:
    fits = axis == -1 and _whole(low, high) is x and _fits(cos, x) and _fits(sin, x)
    return Rotary()(x, cos, sin) if fits else None


@pattern(rules, Concat, lambda low, high, cos, sin: concatenate([low * cos - high * sin, high * cos + low * sin]))
def recognise_rotary_by_halves(low: Value, high: Value, cos: Value, sin: Value, axis: int) -> Value | None:
    if axis != -1 or not (_fits(cos, low) and _fits(sin, low)) or (x := _whole(low, high)) is None:
        return None
    return Rotary()(x, concatenate([cos, cos], -1), concatenate([sin, sin], -1))


def _whole(low: Value, high: Value) -> Value | None:
    """The tensor whose last axis has these two halves."""
    op = low.op
    if not isinstance(op, View) or not isinstance(high.op, View):
        return None
    *leading, half = op.walks
    if half.source is None or high.op.walks != op.walks or high.node.inputs[0] is not low.node.inputs[0]:
        return None
    starts = list(op.starts)
    starts[half.source] += half.length * half.step
    if high.op.starts != tuple(starts):
        return None
    return view(low.node.inputs[0], [*leading, half._replace(length=2 * half.length)], op.starts)


def _fits(table: Value, x: Value) -> bool:
    """Whether `table` has an entry for each feature, and broadcasts to `x`."""
    sizes = zip(reversed(table.shape), reversed(x.shape), strict=False)
    return table.ndim <= x.ndim and table.shape[-1:] == x.shape[-1:] and all(own in (1, full) for own, full in sizes)
