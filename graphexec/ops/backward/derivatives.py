"""The derivative of each elementwise formula.

An entry takes the gradient of the result, the result and the operands, and gives the gradient of each operand before
any broadcast is summed away. A composite formula with no entry is differentiated through its body.
"""

import math
from collections.abc import Callable

from graphexec.ir.graph import Value
from graphexec.ops import formulas as f
from graphexec.ops.elementwise import Formula, cast

Gradients = Value | tuple[Value | None, ...] | None

_GAUSSIAN = 2 / math.sqrt(math.pi)


def _flat(g: Value, y: Value, *operands: Value) -> None:
    """A staircase."""


def _power(g: Value, y: Value, base: Value, exponent: Value) -> Gradients:
    lowered = base if exponent.scalar == 2 else base ** f.where(f.equal(exponent, 0), 0, exponent - 1)
    return g * (exponent * lowered), g * f.where(f.equal(base, 0), 0, y * f.log(base))


def _silu(g: Value, y: Value, x: Value) -> Value:
    gate = f.sigmoid(x)
    return g * (gate * (1 + x * (1 - gate)))


def _hard_sigmoid(g: Value, y: Value, x: Value, slope: Value, offset: Value) -> Gradients:
    inside = f.if_less(0, y, f.if_less(y, 1, g))
    return inside * slope, inside * x, inside


def _elu(g: Value, y: Value, x: Value, alpha: Value) -> Gradients:
    return f.where(x > 0, g, g * alpha * f.exp(x)), g * f.expm1(f.minimum(x, 0))


DERIVATIVES: dict[Formula, Callable[..., Gradients]] = {
    **dict.fromkeys([f.floor_divide, f.trunc_divide, f.sign, f.floor, f.ceil, f.rint], _flat),
    cast: lambda g, y, x: g.astype(x.dtype),
    f.add: lambda g, y, a, b: (g, g),
    f.subtract: lambda g, y, a, b: (g, -g),
    f.multiply: lambda g, y, a, b: (g * b, g * a),
    f.divide: lambda g, y, a, b: (g / b, -g * y / b),
    f.remainder: lambda g, y, a, b: (g, -g * f.floor_divide(a, b)),
    f.fmod: lambda g, y, a, b: (g, -g * f.trunc_divide(a, b)),
    f.power: _power,
    f.negative: lambda g, y, x: -g,
    f.abs: lambda g, y, x: g * f.sign(x),
    # A tie goes to the second operand, so relu has slope 0 at 0. Reading y, not a, lets a be fused away.
    f.minimum: lambda g, y, a, b: (f.if_less(y, b, g), f.where(y < b, 0, g)),
    f.maximum: lambda g, y, a, b: (f.if_less(b, y, g), f.where(b < y, 0, g)),
    f.where: lambda g, y, condition, a, b: (None, f.where(condition, g, 0), f.where(condition, 0, g)),
    f.sqrt: lambda g, y, x: g / (2 * y),
    f.rsqrt: lambda g, y, x: g * (-0.5 * y * y * y),
    f.exp: lambda g, y, x: g * y,
    f.expm1: lambda g, y, x: g * f.exp(x),
    f.log: lambda g, y, x: g / x,
    f.log1p: lambda g, y, x: g / (1 + x),
    f.erf: lambda g, y, x: g * (_GAUSSIAN * f.exp(-x * x)),
    f.erfc: lambda g, y, x: g * (-_GAUSSIAN * f.exp(-x * x)),
    f.tanh: lambda g, y, x: g * f.tanh_slope_at_result(y),
    f.sin: lambda g, y, x: g * f.cos(x),
    f.cos: lambda g, y, x: -g * f.sin(x),
    f.tan: lambda g, y, x: g * (1 + y * y),
    f.sinh: lambda g, y, x: g * f.cosh(x),
    f.cosh: lambda g, y, x: g * f.sinh(x),
    f.arcsin: lambda g, y, x: g * f.rsqrt(1 - x * x),
    f.arccos: lambda g, y, x: -g * f.rsqrt(1 - x * x),
    f.arctan: lambda g, y, x: g / (1 + x * x),
    f.arcsinh: lambda g, y, x: g * f.rsqrt(x * x + 1),
    f.arccosh: lambda g, y, x: g * f.rsqrt(x * x - 1),
    f.arctanh: lambda g, y, x: g / (1 - x * x),
    f.gelu_erf: lambda g, y, x: g * f.gelu_erf_slope(x),  # one kernel in place of a dozen
    # These bodies branch at 0 or overflow in a branch not taken, which the chain rule would trip over.
    f.sigmoid: lambda g, y, x: g * f.sigmoid_slope_at_result(y),
    f.silu: _silu,
    f.softplus: lambda g, y, x: g * f.sigmoid(x),
    f.leaky_relu: lambda g, y, x, slope: (f.leaky_relu_gradient(g, x, slope), f.where(x > 0, 0, g * x)),
    f.elu: _elu,
    f.hard_sigmoid: _hard_sigmoid,
}
