"""NumPy's maths functions that are a few formulas or reductions put together."""

import math

from numpy.typing import DTypeLike

from graphexec.ir import size
from graphexec.ir.dtypes import BOOL, is_float
from graphexec.ir.graph import Value
from graphexec.ops import formulas, ordering, reductions
from graphexec.ops.operands import Axes, Operand, as_value, axes_of, graph_of, promote
from graphexec.ops.views import squeeze


def greater(a: Operand, b: Operand) -> Value:
    return formulas.less(b, a)


def greater_equal(a: Operand, b: Operand) -> Value:
    return formulas.less_equal(b, a)


def _truths(*operands: Operand) -> list[Value]:
    graph = graph_of(*operands)
    return [as_value(graph, operand, BOOL) for operand in operands]


def logical_and(a: Operand, b: Operand) -> Value:
    return formulas.bitwise_and(*_truths(a, b))


def logical_or(a: Operand, b: Operand) -> Value:
    return formulas.bitwise_or(*_truths(a, b))


def logical_xor(a: Operand, b: Operand) -> Value:
    return formulas.bitwise_xor(*_truths(a, b))


def logical_not(x: Value) -> Value:
    return formulas.invert(*_truths(x))


def isinf(x: Value) -> Value:
    return formulas.equal(abs(x), math.inf)


def isfinite(x: Value) -> Value:
    return abs(x) < math.inf


def clip(x: Value, min: Operand = None, max: Operand = None) -> Value:
    """Where the bounds cross, the upper one wins."""
    raised = x if min is None else formulas.maximum(x, min)
    return raised if max is None else formulas.minimum(raised, max)


def square(x: Value) -> Value:
    return x * x


def reciprocal(x: Value) -> Value:
    return 1 / x


def log2(x: Value) -> Value:
    return formulas.log(x) / math.log(2)


def log10(x: Value) -> Value:
    return formulas.log(x) / math.log(10)


def round(x: Value, decimals: int = 0) -> Value:
    """To the nearest, and ties to even."""
    if decimals == 0:
        return formulas.rint(x) if is_float(x.dtype) else x
    return (formulas.rint(x * 10.0**decimals) / 10.0**decimals).astype(x.dtype)


def floor(x: Value) -> Value:
    return formulas.floor(x) if is_float(x.dtype) else x


def ceil(x: Value) -> Value:
    return formulas.ceil(x) if is_float(x.dtype) else x


def trunc(x: Value) -> Value:
    return formulas.where(x < 0, ceil(x), floor(x))


def _accumulator(x: Value, dtype: DTypeLike | None) -> Value:
    """As in NumPy, totals of integers are kept in 64 bits unless `dtype` says otherwise."""
    if dtype is not None:
        return x.astype(dtype)
    return x if is_float(x.dtype) else x.astype("uint64" if x.dtype.kind == "u" else "int64")


def sum(x: Value, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Value:
    return reductions.sum(_accumulator(x, dtype), axis, keepdims)


def prod(x: Value, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Value:
    return reductions.prod(_accumulator(x, dtype), axis, keepdims)


def cumsum(x: Value, axis: int | None = None, dtype: DTypeLike | None = None) -> Value:
    return ordering.cumsum(_accumulator(x, dtype), axis)


def cumprod(x: Value, axis: int | None = None, dtype: DTypeLike | None = None) -> Value:
    return ordering.cumprod(_accumulator(x, dtype), axis)


def any(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return reductions.max(x.astype(BOOL), axis, keepdims)


def all(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return reductions.min(x.astype(BOOL), axis, keepdims)


def var(x: Value, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Value:
    squares = square(x - reductions.mean(x, axis, keepdims=True))
    if ddof == 0:
        return reductions.mean(squares, axis, keepdims)
    count = size.product(x.shape[a] for a in axes_of(axis, x.ndim))
    return reductions.sum(squares, axis, keepdims) / size.maximum(count - ddof, 0)


def std(x: Value, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Value:
    return formulas.sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))


def logsumexp(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    (x,) = promote(x, floating=True)
    largest = reductions.max(x, axis, keepdims=True)
    shift = formulas.where(isfinite(largest), largest, 0)
    result = formulas.log(reductions.sum(formulas.exp(x - shift), axis, keepdims=True)) + shift
    return result if keepdims else squeeze(result, axes_of(axis, x.ndim))
