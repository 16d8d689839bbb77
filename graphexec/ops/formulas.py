"""The table of elementwise formulas. NaN passes through all of them, minimum, maximum and clip included."""

import math
import operator

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import Array
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ops.elementwise import composite, primitive


def _truncated_quotient(a: Array, b: Array) -> Array:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _truncated_size_quotient(a: Dim, b: Dim) -> Dim:
    return a // b if size.less(a, 0) == size.less(b, 0) else -(-a // b)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # NumPy refuses negative integer exponents. The result truncates to 0, except for bases 1 and -1.
    powers = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, powers)


# Arithmetic. Integers wrap, and an integer divided by zero gives zero.
add = primitive("add", 2, "number", np.add, on_sizes=operator.add, commutes=True)
subtract = primitive("subtract", 2, "number", np.subtract, on_sizes=operator.sub)
multiply = primitive("multiply", 2, "number", np.multiply, on_sizes=operator.mul, commutes=True)
divide = primitive("divide", 2, "float", np.divide)
floor_divide = primitive("floor_divide", 2, "number", np.floor_divide, on_sizes=operator.floordiv)
trunc_divide = primitive("trunc_divide", 2, "number", _truncated_quotient, on_sizes=_truncated_size_quotient)
remainder = primitive("remainder", 2, "number", np.remainder, on_sizes=operator.mod)
fmod = primitive("fmod", 2, "number", np.fmod)
power = primitive("power", 2, "number", _power, ulps=1)
negative = primitive("negative", 1, "number", np.negative, on_sizes=operator.neg)
abs = primitive("abs", 1, "number", np.abs, on_sizes=lambda x: size.maximum(x, -x))
sign = primitive("sign", 1, "number", np.sign)
minimum = primitive("minimum", 2, "number", np.minimum, on_sizes=size.minimum, commutes=True)
maximum = primitive("maximum", 2, "number", np.maximum, on_sizes=size.maximum, commutes=True)
floor = primitive("floor", 1, "float", np.floor)
ceil = primitive("ceil", 1, "float", np.ceil)
rint = primitive("rint", 1, "float", np.rint)
sqrt = primitive("sqrt", 1, "float", np.sqrt)

# Comparisons and logic
equal = primitive("equal", 2, "test", np.equal, on_sizes=size.equal, commutes=True)
not_equal = primitive("not_equal", 2, "test", np.not_equal, on_sizes=lambda a, b: not size.equal(a, b), commutes=True)
less = primitive("less", 2, "test", np.less, on_sizes=size.less)
less_equal = primitive("less_equal", 2, "test", np.less_equal, on_sizes=lambda a, b: not size.less(b, a))
where = primitive("where", 3, "select", np.where, on_sizes=lambda condition, a, b: a if condition else b)
bitwise_and = primitive("bitwise_and", 2, "bits", np.bitwise_and, commutes=True)
bitwise_or = primitive("bitwise_or", 2, "bits", np.bitwise_or, commutes=True)
bitwise_xor = primitive("bitwise_xor", 2, "bits", np.bitwise_xor, commutes=True)
invert = primitive("invert", 1, "bits", np.invert)
left_shift = primitive("left_shift", 2, "bits", np.left_shift)
right_shift = primitive("right_shift", 2, "bits", np.right_shift)

# Transcendental functions
exp = primitive("exp", 1, "float", np.exp, ulps=2)
expm1 = primitive("expm1", 1, "float", np.expm1, ulps=3)
log = primitive("log", 1, "float", np.log, ulps=2)
log1p = primitive("log1p", 1, "float", np.log1p, ulps=3)
erf = primitive("erf", 1, "float", np.vectorize(math.erf, otypes=[float]), ulps=3)
erfc = primitive("erfc", 1, "float", np.vectorize(math.erfc, otypes=[float]), ulps=3, floor=0.5)
tanh = primitive("tanh", 1, "float", np.tanh, ulps=4)
sin = primitive("sin", 1, "float", np.sin, ulps=3, floor=1e-3)
cos = primitive("cos", 1, "float", np.cos, ulps=3, floor=1e-3)
tan = primitive("tan", 1, "float", np.tan, ulps=2)
sinh = primitive("sinh", 1, "float", np.sinh, ulps=2)
cosh = primitive("cosh", 1, "float", np.cosh, ulps=2)
arcsin = primitive("arcsin", 1, "float", np.arcsin, ulps=2)
arccos = primitive("arccos", 1, "float", np.arccos, ulps=2)
arctan = primitive("arctan", 1, "float", np.arctan, ulps=2)
arcsinh = primitive("arcsinh", 1, "float", np.arcsinh, ulps=2)
arccosh = primitive("arccosh", 1, "float", np.arccosh, ulps=2)
arctanh = primitive("arctanh", 1, "float", np.arctanh, ulps=2)


def isnan(x: Value) -> Value:
    return not_equal(x, x)


def relu(x: Value) -> Value:
    return maximum(x, 0)


@composite(ulps=1)
def to_uint8_steps(x: Value, scale: Value, zero_point: Value) -> Value:
    return minimum(255, maximum(0, rint(x / scale) + zero_point))  # a constant that comes first needs no test for NaN


@composite(ulps=1)
def to_int8_steps(x: Value, scale: Value, zero_point: Value) -> Value:
    return minimum(127, maximum(-128, rint(x / scale) + zero_point))


@composite(ulps=1)
def from_steps(steps: Value, scale: Value, zero_point: Value) -> Value:
    return (steps - zero_point) * scale


@composite(ulps=2)
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


@composite(ulps=4)
def sigmoid(x: Value) -> Value:
    tail = exp(-abs(x))  # never overflows, and keeps small probabilities accurate
    return where(x < 0, tail, 1) / (1 + tail)


@composite(ulps=6, floor=1e-30)
def sigmoid_slope(x: Value) -> Value:
    tail = exp(-abs(x))
    return tail / ((1 + tail) * (1 + tail))


@composite(ulps=6, floor=1e-30)
def tanh_slope(x: Value) -> Value:
    return 4 * sigmoid_slope(x + x)


@composite(ulps=2)
def sigmoid_slope_at_result(y: Value) -> Value:
    return y * (1 - y)


@composite(ulps=2, floor=1)
def tanh_slope_at_result(y: Value) -> Value:
    return 1 - y * y


@composite(ulps=5, floor=1e-30)
def silu(x: Value) -> Value:
    return x * sigmoid(x)


@composite(ulps=4, floor=0.25)
def gelu_erf(x: Value) -> Value:
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


@composite(ulps=4, floor=0.25)
def gelu_tanh(x: Value) -> Value:
    scale = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * (scale + scale * 0.044715 * (x * x)))


@composite(ulps=8, floor=1)
def gelu_erf_slope(x: Value) -> Value:
    return 0.5 * erfc(x * -math.sqrt(0.5)) + x * exp(-0.5 * x * x) * math.sqrt(0.5 / math.pi)


@composite(ulps=4)
def softplus(x: Value) -> Value:
    return maximum(x, 0) + log1p(exp(-abs(x)))


@composite(ulps=8, floor=1e-30)
def mish(x: Value) -> Value:
    power = exp(minimum(x, 20))  # beyond which the factor is 1
    excess = power * (power + 2)
    return x * (excess / (excess + 2))  # x * tanh(softplus(x))


@composite(ulps=0.5)
def leaky_relu(x: Value, slope: Value) -> Value:
    return where(x > 0, x, x * slope)


@composite(ulps=0.5)
def leaky_relu_gradient(upstream: Value, x: Value, slope: Value) -> Value:
    return where(x > 0, upstream, upstream * slope)


@composite(ulps=0.5)
def if_less(a: Value, b: Value, x: Value) -> Value:
    return where(a < b, x, 0)


@composite(ulps=4)
def elu(x: Value, alpha: Value) -> Value:
    return where(x > 0, x, alpha * expm1(x))


@composite(ulps=2, floor=0.5)
def hard_sigmoid(x: Value, slope: Value, offset: Value) -> Value:
    return minimum(maximum(x * slope + offset, 0), 1)


@composite(ulps=3, floor=1)
def hard_swish(x: Value, slope: Value, offset: Value) -> Value:
    return x * hard_sigmoid(x, slope, offset)
