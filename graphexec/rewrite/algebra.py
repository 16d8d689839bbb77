"""Simplify elementwise maths: one spelling for each thing, and no work that changes nothing."""

import functools
import math

import numpy as np

from graphexec.ir.data import SMALL
from graphexec.ir.dtypes import BOOL, Array, DType, is_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Constant, Sizes
from graphexec.ops import formulas
from graphexec.ops.elementwise import Elementwise, astype, cast, formula_of
from graphexec.ops.matmul import MatMul
from graphexec.ops.views import reshape
from graphexec.ops.windows import Conv
from graphexec.rewrite.engine import Rules, base_of
from graphexec.rewrite.shapes import unbroadcast, widened
from graphexec.rewrite.signs import is_nonnegative

rules = Rules()

_HIGHEST_POWER = 4  # each product rounds once more
_NEUTRAL = {formulas.add: 0, formulas.subtract: 0, formulas.multiply: 1, formulas.divide: 1, formulas.power: 1}


@rules.on(Elementwise)
def drop_broadcasts(op: Elementwise, result: Value, *operands: Value) -> Value | None:
    """Compute on what is distinct, and broadcast afterwards. A constant of one element becomes a scalar."""
    narrow = [reshape(x, ()) if x.ndim and x.data and x.data.size == 1 else unbroadcast(x) for x in operands]
    if all(new is old for new, old in zip(narrow, operands, strict=True)):
        return None
    return widened(op(*narrow), result.shape)


@rules.on(Elementwise)
def put_constant_second(op: Elementwise, result: Value, *operands: Value) -> Value | None:
    return op(*operands[::-1]) if op.formula.commutes and _fixity(operands[0]) > _fixity(operands[1]) else None


def _fixity(x: Value) -> int:
    return {Constant: 2, Sizes: 1}.get(type(x.op), 0)


@rules.on(*_NEUTRAL)
def drop_neutral_operand(op: Elementwise, result: Value, x: Value, y: Value) -> Value | None:
    if not (y.data and y.data.size <= SMALL and (y.data.array() == _NEUTRAL[op.formula]).all()):
        return None
    return None if _may_clear_sign_of_zero(op, x, y.data.array()) else widened(x, result.shape)


def _may_clear_sign_of_zero(op: Elementwise, x: Value, zeros: Array) -> bool:
    """-0 + 0 is 0, which a division or an arctangent would show. A product's sums start from 0 anyway."""
    if op.formula not in (formulas.add, formulas.subtract) or not is_float(op.dtype):
        return False
    adds_positive_zero = (np.signbit(zeros.astype(float)) == (op.formula is formulas.subtract)).any()
    return bool(adds_positive_zero) and not (isinstance(base_of(x).op, MatMul | Conv) or is_nonnegative(x))


@rules.on(formulas.bitwise_and, formulas.bitwise_or)
def decide_logic(op: Elementwise, result: Value, x: Value, y: Value) -> Value | None:
    if op.dtype != BOOL or y.scalar is None:
        return None
    return x if y.scalar == (op.formula is formulas.bitwise_and) else widened(y, result.shape)


@rules.on(formulas.where)
def simplify_condition(op: Elementwise, result: Value, condition: Value, a: Value, b: Value) -> Value | None:
    if condition.scalar is not None:
        return widened(a if condition.scalar else b, result.shape)
    return op(condition.node.inputs[0], b, a) if formula_of(condition) is formulas.invert else None


@rules.on(formulas.power)
def spell_out_power(op: Elementwise, result: Value, x: Value, exponent: Value) -> Value | None:
    """Small multiples of a quarter, as products of `x` and its roots."""
    power = exponent.scalar
    if not power or not abs(power) <= _HIGHEST_POWER or power * 4 % 1 or (power < 0 and not is_float(x.dtype)):
        return None
    if power % 1 and not is_nonnegative(x):  # such a power of -0 or -inf is that of 0 or inf, unlike a square root
        x = formulas.where(formulas.equal(x, -math.inf), math.inf, x + 0)
    if power == -0.5:
        return formulas.rsqrt(x)
    whole, quarters = divmod(int(abs(power) * 4), 4)
    factors = [x] * whole
    factors += [formulas.sqrt(x)] if quarters & 2 else []
    factors += [formulas.sqrt(formulas.sqrt(x))] if quarters & 1 else []
    product = functools.reduce(formulas.multiply, factors)
    return product if power > 0 else 1 / product


@rules.on(formulas.divide)
def simplify_division(op: Elementwise, result: Value, x: Value, y: Value) -> Value | None:
    """Only an exact reciprocal replaces a divisor: 41 * (1 / 41) is under 1, which a floor or a cast would show."""
    if x.scalar == 1 and formula_of(y) is formulas.sqrt:
        return formulas.rsqrt(*y.node.inputs)
    return x * (1 / y.scalar) if _is_modest_power_of_two(y.scalar) else None


def _is_modest_power_of_two(number: float | None) -> bool:
    """Modest, so that even float16 holds its reciprocal."""
    return number is not None and 2**-14 <= abs(number) <= 2**14 and abs(math.frexp(number)[0]) == 0.5


@rules.on(cast)
def drop_lossless_cast(op: Elementwise, result: Value, x: Value) -> Value | None:
    if x.dtype == op.dtype:
        return x
    if formula_of(x) is cast and _holds(x.dtype, (original := x.node.inputs[0]).dtype):
        # An integer wraps where the same number as a float would not convert at all.
        same_route = original.dtype == BOOL or is_float(original.dtype) == is_float(x.dtype)
        return astype(original, op.dtype) if same_route or op.dtype == original.dtype else None
    return None


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`. NumPy calls int64 to float64 safe, which it is not."""
    numeric = wide.kind in "iuf" and narrow.kind in "biufV"
    return numeric and wide.itemsize >= narrow.itemsize + (narrow != BOOL) and np.can_cast(narrow, wide)
