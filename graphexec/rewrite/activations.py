"""Recognise activations that a model spells out."""

import math

from graphexec.ir.graph import Value
from graphexec.ops import formulas as f
from graphexec.rewrite.engine import Rules
from graphexec.rewrite.patterns import pattern

rules = Rules()

_CUBIC = 0.044715
_SLOPE = math.sqrt(2 / math.pi)


@pattern(rules, f.multiply, lambda x: 0.5 * x * (1 + f.erf(x * math.sqrt(0.5))))
@pattern(rules, f.multiply, lambda x: x * (0.5 + 0.5 * f.erf(x * math.sqrt(0.5))))
@pattern(rules, f.multiply, lambda x: 0.5 * x * f.erfc(x * -math.sqrt(0.5)))
def recognise_gelu_erf(x: Value) -> Value:
    return f.gelu_erf(x)


@pattern(rules, f.multiply, lambda x: 0.5 * x * (1 + f.tanh(_SLOPE * (x + _CUBIC * x * x * x))))
@pattern(rules, f.multiply, lambda x: 0.5 * x * (1 + f.tanh(_SLOPE * x * (1 + _CUBIC * x * x))))
def recognise_gelu_tanh(x: Value) -> Value:
    return f.gelu_tanh(x)


@pattern(rules, f.divide, lambda x: 1 / (1 + f.exp(-x)))
def recognise_sigmoid(x: Value) -> Value:
    return f.sigmoid(x)


@pattern(rules, f.multiply, lambda x: x * f.sigmoid(x))
@pattern(rules, f.divide, lambda x: x / (1 + f.exp(-x)))
def recognise_silu(x: Value) -> Value:
    return f.silu(x)


@pattern(rules, f.multiply, lambda x: x * f.tanh(f.softplus(x)))
@pattern(rules, f.multiply, lambda x: x * f.tanh(f.log(1 + f.exp(x))))
def recognise_mish(x: Value) -> Value:
    return f.mish(x)


@pattern(rules, f.minimum, lambda x, slope, offset: f.minimum(f.relu(x * slope + offset), 1))
def recognise_hard_sigmoid(x: Value, slope: Value, offset: Value) -> Value | None:
    return None if None in (slope.scalar, offset.scalar) else f.hard_sigmoid(x, slope, offset)


@pattern(rules, f.multiply, lambda x: f.minimum(f.relu(x + 3), 6) * (1 / 6))
def recognise_shifted_relu6(x: Value) -> Value:
    return f.hard_sigmoid(x, 1 / 6, 0.5)


@pattern(rules, f.multiply, lambda x, slope, offset: x * f.hard_sigmoid(x, slope, offset))
def recognise_hard_swish(x: Value, slope: Value, offset: Value) -> Value:
    return f.hard_swish(x, slope, offset)


@pattern(rules, f.multiply, lambda x: x * f.minimum(f.relu(x + 3), 6) * (1 / 6))
def recognise_gated_relu6(x: Value) -> Value:
    return f.hard_swish(x, 1 / 6, 0.5)
