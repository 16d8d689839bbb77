"""Activation functions, with PyTorch's names and defaults."""

from graphexec.errors import ArgumentError
from graphexec.ir.graph import Value
from graphexec.ops import formulas
from graphexec.ops.functional.arithmetic import clip
from graphexec.ops.functional.arranging import split
from graphexec.ops.functional.spatial import per_channel
from graphexec.ops.operands import Operand, as_value


def gelu(x: Value, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f'gelu: approximate is "none" or "tanh", got {approximate!r}')
    return formulas.gelu_tanh(x) if approximate == "tanh" else formulas.gelu_erf(x)


def leaky_relu(x: Value, negative_slope: Operand = 0.01) -> Value:
    return formulas.leaky_relu(x, negative_slope)


def prelu(x: Value, weight: Operand) -> Value:
    """`weight` is one slope, or one for each channel of axis 1."""
    return formulas.leaky_relu(x, per_channel(weight, x) if x.ndim > 1 else as_value(x.graph, weight, x.dtype))


def elu(x: Value, alpha: Operand = 1.0) -> Value:
    return formulas.elu(x, alpha)


def celu(x: Value, alpha: Operand = 1.0) -> Value:
    return formulas.where(x > 0, x, alpha * formulas.expm1(formulas.where(x > 0, 0, x) / alpha))


def selu(x: Value) -> Value:
    return formulas.elu(x, 1.6732632423543772) * 1.0507009873554805


def softplus(x: Value, beta: float = 1.0) -> Value:
    return formulas.softplus(x) if beta == 1 else formulas.softplus(x * beta) / beta


def logsigmoid(x: Value) -> Value:
    return -formulas.softplus(-x)


def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


def relu6(x: Value) -> Value:
    return clip(x, 0, 6)


def hardtanh(x: Value, min_val: float = -1.0, max_val: float = 1.0) -> Value:
    return clip(x, min_val, max_val)


def hardsigmoid(x: Value) -> Value:
    return formulas.hard_sigmoid(x, 1 / 6, 0.5)


def hardswish(x: Value) -> Value:
    return formulas.hard_swish(x, 1 / 6, 0.5)


def glu(x: Value, axis: int = -1) -> Value:
    signal, gate = split(x, 2, axis)
    return signal * formulas.sigmoid(gate)
