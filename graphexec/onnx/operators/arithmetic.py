"""Elementwise operators."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from graphexec.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType, is_float, widen_float
from graphexec.ir.graph import Value
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops.functional import activations, arithmetic
from graphexec.ops.views import reshape

_DIRECT: dict[str, Callable[..., Value]] = {
    "Abs": f.abs,
    "Acos": f.arccos,
    "Acosh": f.arccosh,
    "Add": f.add,
    "And": f.bitwise_and,
    "Asin": f.arcsin,
    "Asinh": f.arcsinh,
    "Atan": f.arctan,
    "Atanh": f.arctanh,
    "BitwiseAnd": f.bitwise_and,
    "BitwiseNot": f.invert,
    "BitwiseOr": f.bitwise_or,
    "BitwiseXor": f.bitwise_xor,
    "Ceil": f.ceil,
    "Cos": f.cos,
    "Cosh": f.cosh,
    "Div": lambda a, b: a / b if is_float(a.dtype) else f.trunc_divide(a, b),
    "Equal": f.equal,
    "Erf": lambda x: f.erf(x).astype(x.dtype),
    "Exp": f.exp,
    "Expm1": f.expm1,
    "Floor": f.floor,
    "Greater": arithmetic.greater,
    "GreaterOrEqual": arithmetic.greater_equal,
    "HardSwish": activations.hardswish,
    "Identity": lambda x: x,
    "IsNaN": f.isnan,
    "Less": f.less,
    "LessOrEqual": f.less_equal,
    "Log": f.log,
    "Log1p": f.log1p,
    "Max": lambda *xs: functools.reduce(f.maximum, xs),
    "Mean": lambda *xs: functools.reduce(f.add, xs) / len(xs),
    "Min": lambda *xs: functools.reduce(f.minimum, xs),
    "Mish": f.mish,
    "Mul": f.multiply,
    "Neg": f.negative,
    "Not": lambda x: f.equal(x, False) if x.elements is not None else f.invert(x),
    "Or": f.bitwise_or,
    "Reciprocal": arithmetic.reciprocal,
    "Relu": f.relu,
    "Round": f.rint,
    "Sigmoid": f.sigmoid,
    "Sign": f.sign,
    "Sin": f.sin,
    "Sinh": f.sinh,
    "Softplus": f.softplus,
    "Softsign": activations.softsign,
    "Sqrt": f.sqrt,
    "Sub": f.subtract,
    "Sum": lambda *xs: functools.reduce(f.add, xs),
    "Tan": f.tan,
    "Tanh": f.tanh,
    "Where": f.where,
    "Xor": f.bitwise_xor,
}


def _without_attributes(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *inputs: function(*inputs)


for _name, _function in _DIRECT.items():
    operator(_name)(_without_attributes(_function))


@operator("Pow")
def power(base: Value, exponent: Value) -> Value:
    if not is_float(base.dtype) and not is_float(exponent.dtype):
        wide = base.dtype if _is_exact_in(exponent, base.dtype) else np.dtype(f"{base.dtype.kind}8")
        return f.power(base.astype(wide), exponent.astype(wide)).astype(base.dtype)
    if is_float(base.dtype) and _is_exact_in(exponent, base.dtype):
        return f.power(base, exponent.astype(base.dtype))
    if is_float(exponent.dtype):
        wide = FLOAT32 if is_float(base.dtype) and FLOAT64 not in (base.dtype, exponent.dtype) else FLOAT64
        return f.power(base.astype(wide), exponent.astype(wide)).astype(base.dtype)
    real = widen_float(base)
    y = f.power(real, exponent.astype(real.dtype))  # where the exponent is rounded, it is to an even number
    is_negative = (real < 0) | (1 / real < 0)
    return f.where(is_negative & (exponent & 1 == 1), -f.abs(y), y).astype(base.dtype)


def _is_exact_in(x: Value, dtype: DType) -> bool:
    if x.dtype == dtype or x.data is None:
        return x.dtype == dtype
    with np.errstate(all="ignore"):
        return bool((x.data.array().astype(dtype).astype(x.dtype) == x.data.array()).all())


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return f.fmod(a, b) if fmod else f.remainder(a, b)


@operator("BitShift")
def bit_shift(x: Value, count: Value, *, direction: str) -> Value:
    return {"LEFT": f.left_shift, "RIGHT": f.right_shift}[direction](x, count)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    x = x.astype(FLOAT32) if x.dtype.itemsize < 4 else x
    return (f.equal(x, np.inf) & bool(detect_positive) | f.equal(x, -np.inf) & bool(detect_negative)).astype(BOOL)


@operator("Clip")
def clip(x: Value, min: Value | None = None, max: Value | None = None, *, opset: int) -> Value:
    if 6 <= opset < 11 and x.dtype in (FLOAT32, FLOAT64):  # the bounds are attributes, with these defaults
        largest = x.graph.constant(np.finfo(FLOAT32).max, x.dtype)
        return arithmetic.clip(x, -largest if min is None else min, largest if max is None else max)
    return arithmetic.clip(x, min, max)


@operator("Gelu", "com.microsoft.Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return activations.gelu(x, approximate)


@operator("GeGLU")
def geglu(gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return activations.gelu(gate, approximate) * x


@operator("SwiGLU")
def swiglu(gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return swish(gate, alpha=alpha) * x


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return f.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Value, slope: Value, *, opset: int) -> Value:
    if opset < 7 and slope.ndim == 1 < x.ndim:  # it was for each channel
        slope = reshape(slope, (slope.size, *[1] * (x.ndim - 2)))
    return f.leaky_relu(x, slope) if is_float(x.dtype) else f.where(x < 0, x * slope, x)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return f.elu(x, alpha)


@operator("Selu", lacks=lambda node: {"the defaults of opset 1": node.opset < 6 and len(node.attributes) < 2})
def selu(x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return f.elu(x, alpha) * gamma


@operator("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return activations.celu(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return f.hard_sigmoid(x, alpha, beta)


@operator("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return f.silu(x) if alpha == 1 else x * f.sigmoid(x * alpha)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return f.where(x > alpha, x, 0)


@operator("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return f.where(x < -lambd, x + bias, f.where(x > lambd, x - bias, 0)).astype(x.dtype)
