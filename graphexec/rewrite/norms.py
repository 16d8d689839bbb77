"""Recognise norms and softmax that a model spells out, along any one axis."""

import itertools

from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import is_static
from graphexec.ops import formulas as f
from graphexec.ops.channel_norms import GroupNorm, group_norm
from graphexec.ops.elementwise import Elementwise, formula_of
from graphexec.ops.functional.arranging import repeat
from graphexec.ops.norms import GainGradient, LayerNorm, RMSNorm, along, log_softmax, softmax
from graphexec.ops.reductions import Reduce
from graphexec.ops.views import Reshape, moveaxis, reshape
from graphexec.rewrite.engine import Rules, is_shared
from graphexec.rewrite.patterns import Pattern, is_number, pattern
from graphexec.rewrite.shapes import axis_order

rules = Rules()

_mean = Reduce("mean", (0,))
_sum = Reduce("sum", (0,))
_max = Reduce("max", (0,))
_CENTRED = Pattern(lambda x: x - _mean(x))


@pattern(rules, f.multiply, lambda x, share: _sum(x) * share)
def recognise_mean(x: Value, share: Value, axis: int) -> Value | None:
    count = x.shape[axis]
    is_mean = isinstance(count, int) and count > 0 and is_number(share, 1 / count)
    return Reduce("mean", (x.ndim + axis,))(x) if is_mean else None


@pattern(rules, f.multiply, lambda x, epsilon: x * f.rsqrt(_mean(x * x) + epsilon))
@pattern(rules, f.divide, lambda x, epsilon: x / f.sqrt(_mean(x * x) + epsilon))
def recognise_norm(x: Value, epsilon: Value, axis: int) -> Value | None:
    if epsilon.scalar is None:
        return None
    for centred in _CENTRED.matches(x):
        if centred["axis"] == axis:
            return along(LayerNorm(epsilon.scalar), centred["x"], axis)
    return along(RMSNorm(epsilon.scalar), x, axis)


@pattern(rules, f.multiply, lambda x, epsilon, weight: x * f.rsqrt(_mean(x * x) + epsilon) * weight)
def recognise_norm_with_weight_inside(x: Value, epsilon: Value, weight: Value, axis: int) -> Value | None:
    """(x * weight) * rsqrt(...) and x * (rsqrt(...) * weight) never compute the bare norm."""
    normalised = recognise_norm(x, epsilon, axis)
    return None if normalised is None else normalised * weight


def _norm_as_scale_and_shift(x: Value, epsilon: Value, weight: Value, bias: Value) -> Value:
    scale = f.rsqrt(_mean((x - _mean(x)) * (x - _mean(x))) + epsilon) * weight
    return x * scale + (bias - _mean(x) * scale)


@pattern(rules, f.add, _norm_as_scale_and_shift)
def recognise_scale_and_shift(x: Value, epsilon: Value, weight: Value, bias: Value, axis: int) -> Value | None:
    return None if epsilon.scalar is None else along(LayerNorm(epsilon.scalar), x, axis) * weight + bias


@rules.on(Reduce)
def recognise_gain_gradient(op: Reduce, result: Value, terms: Value) -> Value | None:
    sums_rows = op.kind == "sum" and op.axes == tuple(range(terms.ndim - 1))
    if not sums_rows or formula_of(terms) is not f.multiply or is_shared(terms) or terms.dtype != FLOAT32:
        return None
    for upstream, y in itertools.permutations(terms.node.inputs):
        if isinstance(y.op, LayerNorm | RMSNorm) and upstream.shape == y.shape:
            return reshape(GainGradient(y.op)(upstream, *y.node.inputs), result.shape)
    return None


@rules.on(GroupNorm)
def recognise_group_norm(op: GroupNorm, result: Value, x: Value) -> Value | None:
    """An instance norm of an image reshaped to (batch, groups, the rest) is a group norm of the image."""
    if (image := _folded_image(x)) is None or op.groups != x.shape[2]:
        return None
    return _folded(group_norm(image, op.groups, eps=op.epsilon), x)


@rules.on(f.multiply, f.add)
def spread_over_group(op: Elementwise, result: Value, x: Value, by_group: Value) -> Value | None:
    """That instance norm's weight and bias apply to the image too, so that they fuse with what follows."""
    if not by_group.data or by_group.shape != x.shape[-1:] or (image := _folded_image(x)) is None:
        return None
    if not is_static([image.shape[1], x.shape[2]]):
        return None
    by_channel = repeat(by_group, image.shape[1] // x.shape[2])
    return _folded(op(image, reshape(by_channel, (image.shape[1], *[1] * (image.ndim - 2)))), x)


def _folded_image(x: Value) -> Value | None:
    """The image that `x` is, as (batch, the rest, groups) with several channels to a group."""
    if x.ndim != 3 or x.shape[2] == 0 or not axis_order(x) or not isinstance((rows := moveaxis(x, -1, 1)).op, Reshape):
        return None
    image = rows.node.inputs[0]
    if image.ndim < 3 or image.shape[0] != x.shape[0]:
        return None
    return None if image.shape[1] == x.shape[2] or image.shape[1] % x.shape[2] != 0 else image


def _folded(image: Value, like: Value) -> Value:
    return moveaxis(reshape(image, (like.shape[0], like.shape[2], like.shape[1])), 1, -1)


@pattern(rules, f.divide, lambda x: f.exp(x - _max(x)) / _sum(f.exp(x - _max(x))))
def recognise_softmax(x: Value, axis: int) -> Value:
    return softmax(x, axis)


@pattern(rules, f.subtract, lambda x: x - _max(x) - f.log(_sum(f.exp(x - _max(x)))))
def recognise_log_softmax(x: Value, axis: int) -> Value:
    return log_softmax(x, axis)
