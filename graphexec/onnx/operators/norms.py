"""Normalisations and softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphexec.ir import size
from graphexec.ir.dtypes import widen_float
from graphexec.ir.graph import Value
from graphexec.onnx.file.document import Node
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.operators.shapes import distinct_axes, flatten
from graphexec.onnx.registry import fixed, operator, trains_before_opset_7
from graphexec.ops import channel_norms, reductions
from graphexec.ops.formulas import abs, rsqrt, sqrt, where
from graphexec.ops.functional import arithmetic, layers
from graphexec.ops.functional.arranging import repeat
from graphexec.ops.norms import LayerNorm, RMSNorm, RowOp, Softmax, along
from graphexec.ops.operands import axis_of
from graphexec.ops.views import reshape


def _softmax(op: Softmax, x: Value, axis: int | None, opset: int) -> Value:
    if opset >= 13 or axis in (-1, x.ndim - 1):
        return along(op, x, -1 if axis is None else axis)
    return reshape(op(flatten(x, axis=1 if axis is None else axis)), x.shape)


@operator("Softmax")
def softmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    return _softmax(Softmax(), x, axis, opset)


@operator("LogSoftmax")
def log_softmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    return _softmax(Softmax(log=True), x, axis, opset)


def _over_trailing_axes(op: RowOp, x: Value, axis: int) -> Value:
    axis = axis_of(axis, x.ndim)
    return reshape(op(reshape(widen_float(x), (*x.shape[:axis], size.product(x.shape[axis:])))), x.shape).astype(
        x.dtype
    )


@operator("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> tuple[Value, ...]:
    y = _over_trailing_axes(LayerNorm(epsilon), x, axis) * scale
    y = y if bias is None else y + bias
    if outputs == 1:
        return (y,)
    axes = range(axis_of(axis, x.ndim), x.ndim)
    mean = reductions.mean(widen_float(x), axes, keepdims=True)
    variance = arithmetic.var(widen_float(x), axes, keepdims=True)
    return y, mean.astype(dtype_of(stash_type)), rsqrt(variance + epsilon).astype(dtype_of(stash_type))


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    return _over_trailing_axes(RMSNorm(epsilon), x, axis).astype(scale.dtype) * scale


@operator("BatchNormalization", lacks=trains_before_opset_7)
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    is_test: int = 1,
    node: Node,
) -> tuple[Value, ...]:
    training = bool(training_mode) or any(node.outputs[1:])
    wide = widen_float(x)
    if x.ndim == 1 or not spatial:  # each element of a sample has statistics of its own
        wide = reshape(wide, (x.shape[0], size.product(x.shape[1:])))
    centre, spread, gain, offset = (reshape(p, p.size).astype(wide.dtype) for p in (mean, variance, scale, bias))
    y = reshape(layers.batch_norm(wide, centre, spread, gain, offset, training, eps=epsilon), x.shape).astype(x.dtype)
    if not training:
        return (y,)
    axes = (0, *range(2, wide.ndim))
    own = [reshape(moment(wide, axes), mean.shape).astype(mean.dtype) for moment in (reductions.mean, arithmetic.var)]
    return y, *(old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), own, strict=True)), *own


@operator("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return channel_norms.instance_norm(x, scale, bias, epsilon)


@operator("GroupNormalization")
def group_normalization(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Value:
    if opset < 21:  # they were for each group
        scale, bias = (repeat(parameter, x.shape[1] // num_groups) for parameter in (scale, bias))
    return channel_norms.group_norm(x, num_groups, scale, bias, epsilon)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Value,
    *,
    axes: Sequence[int] = (0, 2, 3),
    epsilon: float = 1e-9,
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Value:
    """The last two attributes are of its experimental form."""
    axes = range(x.ndim) if across_channels or not axes else distinct_axes(axes, x.ndim)
    y = widen_float(x) - reductions.mean(widen_float(x), axes, keepdims=True)
    deviation = sqrt(reductions.mean(y * y, axes, keepdims=True))
    return (y / (deviation + epsilon) if normalize_variance else y).astype(x.dtype)


@operator("LRN")
def lrn(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    span = min(size, 2 * fixed(x.shape[1]) + 1)  # a wider window meets no more channels
    return channel_norms.local_response_norm(widen_float(x), span, alpha * span / size, beta, bias).astype(x.dtype)


def p_norm(total: Callable[[Value], Value], x: Value, p: float) -> Value:
    """`total` sums the elements that belong together."""
    return total(abs(x)) if p == 1 else sqrt(total(x * x)) if p == 2 else total(abs(x) ** p) ** (1 / p)


@operator("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = p_norm(lambda powers: reductions.sum(powers, axis, keepdims=True), widen_float(x), p)
    return where(norm == 0, 0, x / norm).astype(x.dtype)
