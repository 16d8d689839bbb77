"""Floating-point arithmetic on sizes, redone in integers so that its result stays symbolic.

Exporters spell `int(width * 1.5)` and `width // 2` with floats. Left so, each new width would need a plan of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ir.value import MOST_SYMBOLIC_ELEMENTS
from graphexec.ops.elementwise import formula_of

_LONGEST_CHAIN = 8  # of ops behind a result
_EXACT_INTEGERS = 2**24  # in float32


class _Inexact(Exception):
    """Floats might give another result than integers."""


@dataclass(frozen=True)
class _Ratio:
    numerator: Dim
    denominator: int = 1

    def __post_init__(self) -> None:
        self.require_below(_EXACT_INTEGERS)

    def require_below(self, bound: int) -> None:
        if not (size.less(self.numerator, bound) and size.less(-bound, self.numerator)):
            raise _Inexact

    @property
    def is_exact(self) -> bool:
        return self.denominator.bit_count() == 1

    def exact(self) -> _Ratio:
        """A quotient that floats round is still on the right side of each integer, but more arithmetic may not be."""
        if not self.is_exact:
            raise _Inexact
        return self


def _constant(number: float) -> _Ratio:
    if not np.isfinite(number):
        raise _Inexact
    return _Ratio(*number.as_integer_ratio())


def _sum(a: _Ratio, b: _Ratio, sign: int = 1) -> _Ratio:
    common = max(a.denominator, b.denominator)
    total = _Ratio(a.numerator * (common // a.denominator) + sign * b.numerator * (common // b.denominator), common)
    if a.is_exact and b.is_exact:
        return total
    if 1 not in (a.denominator, b.denominator):
        raise _Inexact
    # A whole number and a rounded quotient. This far down, a chain of such roundings cannot reach an integer.
    for ratio in (a, b, total):
        ratio.require_below(_EXACT_INTEGERS // (2 * _LONGEST_CHAIN))
    return total


def _quotient(a: _Ratio, b: _Ratio) -> _Ratio:
    if not isinstance(b.numerator, int) or b.numerator <= 0:
        raise _Inexact
    return _Ratio(a.exact().numerator * b.exact().denominator, a.denominator * b.numerator)


def _truncated(a: _Ratio) -> Dim:
    return size.ceil_div(a.numerator, a.denominator) if size.less(a.numerator, 0) else a.numerator // a.denominator


_FORMULAS: dict[str, Callable[..., _Ratio]] = {
    "cast": _Ratio.exact,
    "add": _sum,
    "subtract": lambda a, b: _sum(a, b, -1),
    "multiply": lambda a, b: _Ratio(a.exact().numerator * b.exact().numerator, a.denominator * b.denominator),
    "divide": _quotient,
    "floor": lambda a: _Ratio(a.numerator // a.denominator),
    "ceil": lambda a: _Ratio(size.ceil_div(a.numerator, a.denominator)),
}


def _each(function: Callable[..., object], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _ratios(x: Value, depth: int, seen: dict[Value, Array]) -> Array:
    if x in seen:
        return seen[x]
    if (elements := x.elements) is not None:
        return _each(_Ratio, elements)
    is_small = isinstance(x.size, int) and x.size <= MOST_SYMBOLIC_ELEMENTS
    if not is_small or x.dtype not in (FLOAT32, FLOAT64) or depth > _LONGEST_CHAIN:
        raise _Inexact
    if x.data:
        return _each(_constant, x.data.array())
    formula = formula_of(x)
    if not (formula.name in _FORMULAS if formula else x.op.moves_elements and x.op.is_static):
        raise _Inexact
    operands = [_ratios(operand, depth + 1, seen) for operand in x.node.inputs]
    seen[x] = _each(_FORMULAS[formula.name], *operands) if formula else np.asarray(x.op.reference(*operands), object)
    return seen[x]


def as_sizes(x: Value, dtype: DType) -> Value | None:
    """Floats truncated to integers, if sizes decide them and integer arithmetic is sure to agree."""
    try:
        return x.graph.sizes(_each(_truncated, _ratios(x, 0, {})), dtype)
    except _Inexact:
        return None
