"""Normalisations and softmax."""

from __future__ import annotations

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, is_narrow_float
from graphexec.ir.graph import Value
from graphexec.onnx.operators.shapes import flatten
from graphexec.onnx.registry import operator
from graphexec.onnx.schema import dtype_of
from graphexec.ops import reductions
from graphexec.ops.formulas import rsqrt
from graphexec.ops.norms import LayerNorm, RMSNorm, RowOp, Softmax, along
from graphexec.ops.operands import axis_of
from graphexec.ops.views import reshape


def widened(x: Value) -> Value:
    return x.astype(FLOAT32) if is_narrow_float(x.dtype) else x


def _softmax(op: Softmax, x: Value, axis: int | None, opset: int) -> Value:
    if opset >= 13 or axis in (-1, x.ndim - 1):
        return along(op, widened(x), -1 if axis is None else axis).astype(x.dtype)
    return reshape(op(flatten(widened(x), axis=1 if axis is None else axis)), x.shape).astype(x.dtype)


@operator("Softmax")
def softmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    return _softmax(Softmax(), x, axis, opset)


@operator("LogSoftmax")
def log_softmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    return _softmax(Softmax(log=True), x, axis, opset)


def _over_trailing_axes(op: RowOp, x: Value, axis: int) -> Value:
    axis = axis_of(axis, x.ndim)
    return reshape(op(reshape(widened(x), (*x.shape[:axis], size.product(x.shape[axis:])))), x.shape).astype(x.dtype)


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
    mean = reductions.mean(widened(x), axes, keepdims=True)
    variance = reductions.mean((x - mean) * (x - mean), axes, keepdims=True)
    return y, mean.astype(dtype_of(stash_type)), rsqrt(variance + epsilon).astype(dtype_of(stash_type))


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    return _over_trailing_axes(RMSNorm(epsilon), x, axis).astype(scale.dtype) * scale
