"""Quantisation, and arithmetic on quantised tensors."""

from __future__ import annotations

from typing import Any

from graphexec.ir.dtypes import FLOAT32, UINT8
from graphexec.ir.graph import Value
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.operators.windows import conv, conv_window
from graphexec.onnx.registry import operator
from graphexec.ops import quantised as q
from graphexec.ops.functional.spatial import channels_first, channels_last, filters_last


def or_zero(zero_point: Value | None) -> Value | int:
    return 0 if zero_point is None else zero_point


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else UINT8 if zero_point is None else zero_point.dtype
    if precision:
        x, scale = x.astype(dtype_of(precision)), scale.astype(dtype_of(precision))
    return q.quantize(x, scale, or_zero(zero_point), dtype, axis, block_size, bool(saturate))


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    scale = scale.astype(dtype_of(output_dtype)) if output_dtype else scale
    return q.dequantize(x, scale, or_zero(zero_point), axis, block_size)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, ...]:
    return q.dynamic_quantize(x)


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return q.integer_matmul(a, b, or_zero(a_zero), or_zero(b_zero))


@operator("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, *, group: int = 1, **geometry: Any
) -> Value:
    window = conv_window(x, w, geometry)
    y = q.integer_conv(channels_last(x), filters_last(w), window, group, or_zero(x_zero), or_zero(w_zero))
    return channels_first(y)


# The QLinear operators are spelt as a float operator between Dequantize and Quantize, which rewrites know.


def real(x: Value, scale: Value, zero_point: Value | None, axis: int = 1) -> Value:
    return q.dequantize(x, scale.astype(FLOAT32), or_zero(zero_point), axis)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    return q.quantize(real(a, a_scale, a_zero, -2) @ real(b, b_scale, b_zero, -1), scale, zero, axis=-2)


@operator("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    bias = None if bias is None else real(bias, x_scale * w_scale, None, 0)
    return q.quantize(conv(real(x, x_scale, x_zero), real(w, w_scale, w_zero, 0), bias, **attributes), scale, zero)
