"""Quantisation, and arithmetic on quantised tensors."""

from __future__ import annotations

from typing import Any

from graphexec.ir.dtypes import UINT8
from graphexec.ir.graph import Value
from graphexec.onnx.operators.windows import channels_first, channels_last, conv_window, taps_first
from graphexec.onnx.registry import operator, refuse
from graphexec.onnx.schema import dtype_of
from graphexec.ops import quantised as q


def _or_zero(zero_point: Value | None) -> Value | int:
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
    return q.quantize(x, scale, _or_zero(zero_point), dtype, axis, block_size, bool(saturate))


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
    return q.dequantize(x, scale, _or_zero(zero_point), axis, block_size)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, ...]:
    return q.dynamic_quantize(x)


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return q.integer_matmul(a, b, _or_zero(a_zero), _or_zero(b_zero))


@operator("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, *, group: int = 1, **geometry: Any
) -> Value:
    window = conv_window(x, w, geometry)
    y = q.integer_conv(channels_last(x), taps_first(w), window, group, _or_zero(x_zero), _or_zero(w_zero))
    return channels_first(y)


@operator("com.microsoft.MatMulNBits")
def matmul_n_bits(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    bits: int = 4,
    block_size: int,
    accuracy_level: int = 0,
) -> Value:
    refuse(g_idx=groups)
    y = q.block_matmul(x, packed, scales, zero_points, bits=bits, block_size=block_size, accuracy_level=accuracy_level)
    return y if bias is None else y + bias
