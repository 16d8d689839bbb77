"""Recognise a causal mask that a model computes from positions, so that it need not be stored."""

import math
from typing import NamedTuple

from graphexec.ir import size
from graphexec.ir.dtypes import INT64
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ops import formulas
from graphexec.ops.attention import HIDING, Attention
from graphexec.ops.elementwise import Elementwise, formula_of
from graphexec.ops.functional.counting import Triangle
from graphexec.ops.movement import Iota
from graphexec.ops.views import Reshape
from graphexec.rewrite.engine import Rules, base_of
from graphexec.rewrite.shapes import widened, with_rank

rules = Rules()


class _Causal(NamedTuple):
    """A mask that has `fill` from each query's `ends` on, and `rest` before."""

    ends: Value
    rest: Value
    fill: float


@rules.on(formulas.less_equal)
def positions_are_not_negative(op: Elementwise, result: Value, bound: Value, x: Value) -> Value | None:
    """This is how transformers spells a mask that is not causal, which gives it an axis of queries."""
    return widened(x.graph.constant(True), result.shape) if bound.scalar == 0 and _least(x) == 0 else None


@rules.on(Attention)
def recognise_causal_mask(op: Attention, result: Value, q: Value, k: Value, v: Value, *optional: Value) -> Value | None:
    masking = op.masking(optional)
    if masking.mask is None or masking.ends is not None or (causal := _causal(masking.mask, k.shape[2])) is None:
        return None
    is_plain = causal.rest.scalar == 0
    if causal.fill > -math.inf:  # a query that saw no key would then weigh all keys alike
        least = _least(causal.ends)
        if not is_plain or masking.starts is not None or least is None or size.less(least, 1):
            return None
    given = masking._replace(mask=None if is_plain else causal.rest, ends=causal.ends).given
    return op.replace(optional=tuple(given))(q, k, v, *given.values())


def _causal(mask: Value, keys: Dim) -> _Causal | None:
    formula = formula_of(mask)
    operands = mask.node.inputs
    if isinstance(mask.op, Reshape) and mask.shape == (1,) * (mask.ndim - operands[0].ndim) + operands[0].shape:
        return _causal(operands[0], keys)
    if formula is formulas.add:
        for term, other in (operands, operands[::-1]):
            if (causal := _causal(term, keys)) and causal.fill == -math.inf:
                return causal._replace(rest=other if causal.rest.scalar == 0 else causal.rest + other)
    if formula is not formulas.where:
        return None
    condition, if_true, if_false = operands
    if _hides(if_true) and (ends := _ends(condition, keys, hidden=True)) is not None:
        return _Causal(ends, if_false, if_true.scalar)
    if _hides(if_false) and (ends := _ends(condition, keys, hidden=False)) is not None:
        return _Causal(ends, if_true, if_false.scalar)
    if _hides(if_false) and formula_of(condition) is formulas.bitwise_and:
        for part, other in (condition.node.inputs, condition.node.inputs[::-1]):
            if (ends := _ends(part, keys, hidden=False)) is not None:
                return _Causal(ends, formulas.where(other, if_true, if_false), if_false.scalar)
    return None


def _hides(fill: Value) -> bool:
    return fill.scalar is not None and fill.scalar <= HIDING


def _ends(condition: Value, keys: Dim, hidden: bool) -> Value | None:
    """If `condition` compares each key's position with a bound, and is true of the keys that are `hidden`, or seen."""
    if isinstance(condition.op, Triangle) and not hidden and condition.shape[1] == keys:
        return _ends(condition.op.expand(*condition.node.inputs), keys, hidden)
    formula = formula_of(condition)
    if formula not in (formulas.less, formulas.less_equal):
        return None
    positions, bound = condition.node.inputs[:: -1 if hidden else 1]
    counted = positions.node.inputs[0] if isinstance(positions.op, Reshape) else positions
    if counted.op != Iota(keys) or positions.shape[-1:] != (keys,) or bound.shape[-1:] not in ((), (1,)):
        return None
    assert bound.dtype == INT64
    return with_rank(bound + 1 if (formula is formulas.less) == hidden else bound, 4)


def _least(x: Value) -> Dim | None:
    """A lower bound of positions that count up from a size."""
    x = base_of(x)
    if isinstance(x.op, Iota):
        return 0
    if formula_of(x) is formulas.add and x.dtype == INT64:
        positions, offset = x.node.inputs
        if (least := _least(positions)) is not None and offset.elements is not None and offset.elements.size == 1:
            total: Dim = least + offset.elements.item()
            return total
    return None
