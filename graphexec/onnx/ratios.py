"""Floating-point arithmetic on sizes, kept symbolic so that a new size needs no new plan.

Exporters spell `int(width * 1.5)` and `width // 2` with floats. Where integers are sure to agree, it is redone in them,
and algebra can simplify the result. Otherwise the tape does the very same operations.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ir.value import MOST_SYMBOLIC_ELEMENTS
from graphexec.ops.elementwise import formula_of
from graphexec.ops.reductions import Reduce

_LONGEST_CHAIN = 8  # of ops behind a result
_LONGEST_CALCULATION = 32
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


def _is_few_floats(x: Value) -> bool:
    return x.dtype in (FLOAT32, FLOAT64) and isinstance(x.size, int) and x.size <= MOST_SYMBOLIC_ELEMENTS


def _ratios(x: Value, depth: int, seen: dict[Value, Array]) -> Array:
    if x in seen:
        return seen[x]
    if (elements := x.elements) is not None:
        return _each(_Ratio, elements)
    if not _is_few_floats(x) or depth > _LONGEST_CHAIN:
        raise _Inexact
    if x.data:
        return _each(_constant, x.data.array())
    formula = formula_of(x)
    if not (formula.name in _FORMULAS if formula else x.op.moves_elements and x.op.is_static):
        raise _Inexact
    operands = [_ratios(operand, depth + 1, seen) for operand in x.node.inputs]
    seen[x] = _each(_FORMULAS[formula.name], *operands) if formula else np.asarray(x.op.reference(*operands), object)
    return seen[x]


_OPCODES = {
    name: f"REAL_{name.upper()}"
    for name in ("add", "subtract", "multiply", "divide", "minimum", "maximum", "sqrt", "floor", "ceil", "rint")
}


def _calculated(x: Value, operands: list[Array]) -> Array | None:
    """Before rounding to the dtype. For these operations, rounding a double gives what float32 itself would."""
    op = x.op
    formula = formula_of(x)
    if formula and formula.name in _OPCODES:
        return _each(partial(size.calculate, _OPCODES[formula.name]), *operands)
    if formula and formula.name == "cast":
        return operands[0]
    if isinstance(op, Reduce) and op.kind in ("min", "max") and operands[0].size:
        extreme = np.frompyfunc(partial(size.calculate, _OPCODES[f"{op.kind}imum"]), 2, 1, identity=None)
        return np.asarray(extreme.reduce(operands[0], op.axes, keepdims=True), object)
    return None


def _bits(x: Value, depth: int, seen: dict[Value, Array | None]) -> Array | None:
    if (elements := x.elements) is not None:
        return _each(partial(size.calculate, "TO_REAL"), elements)
    if not _is_few_floats(x) or depth > _LONGEST_CALCULATION:
        return None
    if x.data:
        return _each(size.bits_of, x.data.array())
    operands = []
    for operand in x.node.inputs:
        if operand not in seen:
            seen[operand] = _bits(operand, depth + 1, seen)
        if (bits := seen[operand]) is None:
            return None
        operands.append(bits)
    if x.op.moves_elements and x.op.is_static:
        return np.asarray(x.op.reference(*operands), object)
    result = _calculated(x, operands)
    return result if result is None or x.dtype == FLOAT64 else _each(partial(size.calculate, "TO_FLOAT32"), result)


def as_bits(x: Value) -> Array | None:
    """Floats as operands for `size.calculate`, if sizes decide them by operations that the tape has."""
    return _bits(x, 0, {})


def as_sizes(x: Value, dtype: DType) -> Value | None:
    """Floats truncated to integers, if sizes decide them."""
    try:
        return x.graph.sizes(_each(_truncated, _ratios(x, 0, {})), dtype)
    except _Inexact:
        bits = as_bits(x)
        return None if bits is None else x.graph.sizes(_each(partial(size.calculate, "TO_INTEGER"), bits), dtype)
