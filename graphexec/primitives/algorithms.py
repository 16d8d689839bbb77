"""oneDNN's elementwise, binary and reduction algorithms, as builder code."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from graphexec.errors import ArgumentError
from graphexec.ir.graph import Value
from graphexec.ops import formulas as f
from graphexec.ops import reductions
from graphexec.ops.functional.activations import softplus
from graphexec.ops.functional.arithmetic import clip, greater, greater_equal
from graphexec.ops.operands import Axes

Entry = TypeVar("Entry")


class Eltwise(NamedTuple):
    forward: Callable[[Value, float, float], Value]  # of x, alpha and beta
    alpha: float = 0  # the defaults
    beta: float = 0
    from_dst: Callable[[Value, Value, float, float], Value] | None = None  # diff_src of diff_dst, dst, alpha and beta
    slope: Callable[[Value], Value] | None = None  # at src, where one formula beats the chain rule


def _power(x: Value, factor: float, exponent: float) -> Value:
    return factor * (f.sqrt(x) if exponent == 0.5 else x**exponent)


ELTWISE = {
    "relu": Eltwise(
        lambda x, a, b: f.leaky_relu(x, a) if a else f.relu(x),
        from_dst=lambda g, y, a, b: f.leaky_relu_gradient(g, y, a) if a else f.if_less(0, y, g),
    ),
    "elu": Eltwise(lambda x, a, b: f.elu(x, a), 1, from_dst=lambda g, y, a, b: f.where(y > 0, g, g * (y + a))),
    "tanh": Eltwise(
        lambda x, a, b: f.tanh(x), from_dst=lambda g, y, a, b: g * f.tanh_slope_at_result(y), slope=f.tanh_slope
    ),
    "logistic": Eltwise(
        lambda x, a, b: f.sigmoid(x),
        from_dst=lambda g, y, a, b: g * f.sigmoid_slope_at_result(y),
        slope=f.sigmoid_slope,
    ),
    "exp": Eltwise(lambda x, a, b: f.exp(x), from_dst=lambda g, y, a, b: g * y),
    "sqrt": Eltwise(lambda x, a, b: f.sqrt(x), from_dst=lambda g, y, a, b: g / (2 * y)),
    "clip_v2": Eltwise(clip, 0, 1, from_dst=lambda g, y, a, b: f.if_less(a, y, f.if_less(y, b, g))),
    "clip": Eltwise(lambda x, a, b: f.minimum(b, f.maximum(x, a)), 0, 1),  # in this order, x has the gradient at b
    "abs": Eltwise(lambda x, a, b: abs(x)),
    "square": Eltwise(lambda x, a, b: x * x),
    "linear": Eltwise(lambda x, a, b: x * a + b, 1),
    "log": Eltwise(lambda x, a, b: f.log(x)),
    "pow": Eltwise(_power, 1, 1),
    "soft_relu": Eltwise(lambda x, a, b: softplus(x, a), 1),
    "swish": Eltwise(lambda x, a, b: f.silu(x) if a == 1 else x * f.sigmoid(x * a), 1),
    "mish": Eltwise(lambda x, a, b: f.mish(x)),
    "gelu_erf": Eltwise(lambda x, a, b: f.gelu_erf(x)),
    "gelu_tanh": Eltwise(lambda x, a, b: f.gelu_tanh(x)),
    "hardsigmoid": Eltwise(f.hard_sigmoid, 1 / 6, 0.5),
    "hardswish": Eltwise(f.hard_swish, 1 / 6, 0.5),
    "round": Eltwise(lambda x, a, b: f.rint(x)),
}

BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "add": f.add,
    "sub": f.subtract,
    "mul": f.multiply,
    "div": f.divide,
    "max": f.maximum,
    "min": f.minimum,
    "ge": greater_equal,
    "gt": greater,
    "le": f.less_equal,
    "lt": f.less,
    "eq": f.equal,
    "ne": f.not_equal,
}


def _norm(rooted: bool, floor: Callable[[Value, float], Value]) -> Callable[[Value, Axes, float, float], Value]:
    def reduce(x: Value, axes: Axes, p: float, eps: float) -> Value:
        if not 1 <= p < math.inf:
            raise ArgumentError(f"a norm needs a finite p of at least 1, got {p}")
        total = floor(reductions.sum(x * x if p == 2 else abs(x) ** p, axes, keepdims=True), eps)
        return _power(total, 1, 1 / p) if rooted else total

    return reduce


def _plain(kind: reductions.Reduction) -> Callable[[Value, Axes, float, float], Value]:
    return lambda x, axes, p, eps: reductions.reduce(kind, x, axes, keepdims=True)


REDUCTIONS = {
    "max": _plain("max"),
    "min": _plain("min"),
    "sum": _plain("sum"),
    "mul": _plain("prod"),
    "mean": _plain("mean"),
    "norm_lp_max": _norm(True, f.maximum),
    "norm_lp_sum": _norm(True, f.add),
    "norm_lp_power_p_max": _norm(False, f.maximum),
    "norm_lp_power_p_sum": _norm(False, f.add),
}


def look_up(table: Mapping[str, Entry], algorithm: str) -> Entry:
    if not isinstance(algorithm, str) or algorithm not in table:
        raise ArgumentError(f"the algorithm is one of {', '.join(table)}; got {algorithm!r}")
    return table[algorithm]


def eltwise_of(algorithm: str, alpha: float | None, beta: float | None) -> Eltwise:
    """The table's entry, with the given parameters in place of its defaults."""
    entry = look_up(ELTWISE, algorithm)
    entry = entry._replace(alpha=entry.alpha if alpha is None else alpha, beta=entry.beta if beta is None else beta)
    if algorithm.startswith("clip") and not entry.alpha <= entry.beta:
        raise ArgumentError(f"{algorithm} needs alpha <= beta, got {entry.alpha} and {entry.beta}")
    if algorithm == "soft_relu" and entry.alpha == 0:
        raise ArgumentError("soft_relu needs an alpha other than 0")
    return entry
