"""ONNX Runtime's quantised operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, UINT8
from graphexec.ir.graph import Value
from graphexec.onnx.operators import arithmetic, norms, windows
from graphexec.onnx.operators.linear import gemm
from graphexec.onnx.operators.microsoft import plus
from graphexec.onnx.operators.quantised import or_zero, real
from graphexec.onnx.operators.recurrent import layer
from graphexec.onnx.registry import operator, uses
from graphexec.ops import formulas as f
from graphexec.ops import quantised as q
from graphexec.ops.functional.spatial import channels_first
from graphexec.ops.movement import concatenate, take
from graphexec.ops.operands import axis_of
from graphexec.ops.views import Reshape, expand_dims, moveaxis, narrow, reshape, swapaxes


def _reals(inputs: list[Any]) -> list[Value]:
    """From a run of quantised tensors, each followed by its scale and zero point."""
    return [real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]


def _requantised(y: Value, like: Value, scale: Value, zero_point: Value | None = None) -> Value:
    return q.quantize(y, scale, or_zero(zero_point), like.dtype)


def _pooled(pool: Callable[..., Value]) -> Callable[..., Value]:
    def in_either_layout(x: Value, channels_last: int = 0, **attributes: Any) -> Value:
        return moveaxis(pool(channels_first(x), **attributes), 1, -1) if channels_last else pool(x, **attributes)

    return in_either_layout


# The float function behind each QLinear operator, and its number of operands
_QLINEAR: dict[str, tuple[Callable[..., Value], int]] = {
    "Add": (f.add, 2),
    "Mul": (f.multiply, 2),
    "Sigmoid": (f.sigmoid, 1),
    "LeakyRelu": (arithmetic.leaky_relu, 1),
    "Softmax": (norms.softmax, 1),
    "AveragePool": (_pooled(windows.average_pool), 1),
    "GlobalAveragePool": (_pooled(windows.global_average_pool), 1),
}


def _register(name: str, function: Callable[..., Value], arity: int) -> None:
    @operator(f"com.microsoft.QLinear{name}")
    def convert(*inputs: Any, **attributes: Any) -> Value:
        return _requantised(function(*_reals(list(inputs[: 3 * arity])), **attributes), inputs[0], *inputs[3 * arity :])


for _name, (_function, _arity) in _QLINEAR.items():
    _register(_name, _function, _arity)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(scale: Value, zero_point: Value, *inputs: Value, axis: int) -> Value:
    return _requantised(concatenate(_reals(list(inputs)), axis), inputs[0], scale, zero_point)


@operator("com.microsoft.QLinearWhere")
def qlinear_where(condition: Value, *inputs: Value) -> Value:
    return _requantised(f.where(condition, *_reals(list(inputs[:6]))), inputs[0], *inputs[6:])


@operator("com.microsoft.QGemm")
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    bias = None if bias is None else real(bias, a_scale * b_scale, None, -1)
    operands = real(a, a_scale, a_zero), real(b, b_scale, b_zero, 1 - transB), bias
    y = gemm(*operands, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return y if scale is None else _requantised(y, a, scale, zero_point)


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    product = q.integer_matmul(a, b, or_zero(a_zero), or_zero(b_zero))
    return plus(product.astype(FLOAT32) * (a_scale * b_scale), bias).astype(a_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    steps, a_scale, a_zero = q.dynamic_quantize(a)
    return matmul_integer_to_float(steps, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(x: Value, *inputs: Any, **attributes: Any) -> tuple[Value, ...]:
    """The input and the hidden states are rounded to bytes, as in ONNX Runtime. The products are taken in float32."""

    def weights(steps: Value, scale: Value, zero_point: Value) -> Value:
        scale, zero_point = (expand_dims(p, range(p.ndim, 3)) for p in (scale, zero_point))
        return (swapaxes(steps, 1, 2).astype(FLOAT32) - zero_point.astype(FLOAT32)) * scale

    matrices = weights(inputs[0], *inputs[7:9]), weights(inputs[1], *inputs[9:])
    rounded, scale, zero_point = q.dynamic_quantize(x)
    return layer("lstm", real(rounded, scale, zero_point), *matrices, *inputs[2:7], quantised=True, **attributes)


@operator("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    table: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    gather_axis, quantize_axis = axis_of(gather_axis, table.ndim), axis_of(quantize_axis, table.ndim)
    is_packed = table.dtype == UINT8
    tied = _tied_weights(table, scales, block_size * bits // 8) if is_packed else None
    if tied is not None and (gather_axis, quantize_axis) == (0, 1):
        weights = q.block_operands(tied, scales, zero_points, bits, scales.shape[1])
        return q.TakeBlockColumns(q.BlockMatMul(bits, block_size))(indices, *weights).astype(scales.dtype)
    zeros = or_zero(zero_points)
    if gather_axis == quantize_axis:
        if is_packed:
            raise ShapeError("a packed table is gathered along one axis and quantised along another")
        return take(q.dequantize(table, scales, zeros, quantize_axis, block_size), indices, gather_axis)
    steps, scales = take(table, indices, gather_axis), take(scales, indices, gather_axis)
    zeros = 2 ** (bits - 1) * is_packed if zero_points is None else take(zero_points, indices, gather_axis)
    if is_packed:
        steps = q.unpack_bits(steps, bits)
        zeros = narrow(q.unpack_bits(zeros, bits), -1, 0, scales.shape[-1]) if isinstance(zeros, Value) else zeros
    return q.dequantize(
        steps, scales, zeros, quantize_axis + (indices.ndim - 1) * (quantize_axis > gather_axis), block_size
    )


def _tied_weights(table: Value, scales: Value, block_bytes: int) -> Value | None:
    """What the table is a reshape of, if that is laid out for MatMulNBits. Read as such, it is held only once."""
    match table.data and table.ndim == scales.ndim == 2 and table.data.recipe:
        case (Reshape(), (stored,)) if stored.shape == (table.shape[0], scales.shape[1], block_bytes):
            return table.graph.constant(stored)
    return None


def _regrouped(packed: Value, scales: Value, zero_points: Value | None, groups: Value, bits: int) -> Value:
    """The columns as floats, where each weight has the scale of its group, as GPTQ's activation order leaves them."""
    by_column = (packed.shape[0], -1)
    steps = q.unpack_bits(reshape(packed, by_column), bits)[:, : groups.shape[0]].astype(scales.dtype)
    if zero_points is None:
        centred: Value = steps - 2 ** (bits - 1)
    else:
        zeros = reshape(zero_points, by_column)
        zeros = q.unpack_bits(zeros, bits) if zeros.dtype == UINT8 else zeros
        centred = steps - take(zeros, groups, 1).astype(scales.dtype)
    return centred * take(reshape(scales, by_column), groups, 1)


@operator("com.microsoft.MatMulNBits", lacks=uses("weight_prepacked"))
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
    weight_prepacked: int = 0,
) -> Value:
    if not size.same_shape(x.shape[-1:], (K,)):
        raise ShapeError(f"expected rows of K = {K} elements, got shape {x.shape}")
    if groups is not None:
        return plus(x @ _regrouped(packed, scales, zero_points, groups[:K], bits).T, bias)
    y = q.block_matmul(x, packed, scales, zero_points, bits=bits, block_size=block_size, accuracy_level=accuracy_level)
    return plus(y, bias)
