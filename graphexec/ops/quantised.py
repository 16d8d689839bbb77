"""Quantised arithmetic, where a stored number q stands for (q - zero_point) * scale.

Every op is composite, and none that would widen a weight is folded, so rewrites and kernels see weights as stored.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    UINT8,
    DType,
    TensorType,
    as_dtype,
    is_float,
    is_integer,
    widen_float,
)
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops import reductions
from graphexec.ops.formulas import from_steps, maximum, minimum, right_shift, rint, to_int8_steps, to_uint8_steps, where
from graphexec.ops.matmul import MatMul, matmul
from graphexec.ops.movement import require_integers, take
from graphexec.ops.operands import Operand, as_value, axis_of, promote, require_one_dtype
from graphexec.ops.views import broadcast_to, expand_dims, narrow, reshape, squeeze
from graphexec.ops.windows import Conv, Window

_INT8_STEPS = {UINT8: to_uint8_steps, INT8: to_int8_steps}


class Blocks(NamedTuple):
    """Each scale and zero point serves `length` neighbours along `axis`. The last block may be short."""

    axis: int
    length: int


def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and highest finite values."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    import ml_dtypes  # too slow to import always

    info = ml_dtypes.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)
    return float(info.min), float(info.max)


def _spread(parameter: Value, x: Value, blocks: Blocks | None) -> Value:
    """A scale or zero point in a shape that broadcasts to that of `x`."""
    if blocks is None or parameter.ndim == 0:
        return parameter
    axis = blocks.axis
    *outer, count = parameter.shape[: blocks.axis + 1]
    inner = parameter.shape[blocks.axis + 1 :]
    repeated = broadcast_to(expand_dims(parameter, axis + 1), (*outer, count, blocks.length, *inner))
    return narrow(reshape(repeated, (*outer, count * blocks.length, *inner)), axis, 0, x.shape[axis])


def _require_fit(name: str, x: Value, blocks: Blocks | None, *parameters: Value) -> None:
    shape = x.shape
    if blocks:
        shape = tuple(size.ceil_div(n, blocks.length) if axis == blocks.axis else n for axis, n in enumerate(shape))
    for parameter in filter(lambda value: value.ndim, parameters):
        if not size.same_shape(parameter.shape if blocks else size.broadcast_shapes(parameter.shape, shape), shape):
            raise ShapeError(f"{name}: a scale or zero point of shape {parameter.shape} does not fit shape {x.shape}")


class Quantize(Op):
    """Divide by the scale, round ties to even, add the zero point, saturate. The zero point gives the dtype."""

    blocks: Blocks | None = None  # without blocks, the scale and zero point broadcast
    saturate: bool = True  # only floats may overflow instead

    def infer(self, x: Value, scale: Value, zero_point: Value) -> TensorType:
        require_one_dtype("quantize", x, scale)
        if not (is_integer(zero_point.dtype) or is_float(zero_point.dtype)):
            raise DTypeError(f"quantize: expected a zero point that is a number, got {zero_point.dtype}")
        _require_fit("quantize", x, self.blocks, scale, zero_point)
        return TensorType(zero_point.dtype, x.shape)

    def expand(self, x: Value, scale: Value, zero_point: Value) -> Value:
        dtype = zero_point.dtype
        if x.dtype == FLOAT32 and dtype in _INT8_STEPS:  # the usual case, which a chain does as one formula
            parameters = (_spread(parameter, x, self.blocks) for parameter in (scale, zero_point.astype(FLOAT32)))
            return _INT8_STEPS[dtype](x, *parameters).astype(dtype)
        exact = FLOAT64 if dtype.itemsize >= 4 or x.dtype == FLOAT64 else FLOAT32  # holds every value of dtype
        steps = (x / _spread(scale, x, self.blocks)).astype(exact)
        steps = rint(steps) if is_integer(dtype) else steps
        if zero_point.scalar != 0:
            steps = steps + _spread(zero_point, x, self.blocks).astype(exact)
        if self.saturate or is_integer(dtype):
            lowest, highest = limits(dtype)
            steps = minimum(maximum(steps, lowest), highest)
        return steps.astype(dtype)


class Dequantize(Op):
    """(x - zero_point) * scale, in the scale's dtype."""

    blocks: Blocks | None = None  # without blocks, the scale and zero point broadcast
    folds = False

    def infer(self, x: Value, scale: Value, zero_point: Value) -> TensorType:
        require_one_dtype("dequantize", x, zero_point)
        _require_fit("dequantize", x, self.blocks, scale, zero_point)
        return TensorType(scale.dtype, x.shape)

    def expand(self, x: Value, scale: Value, zero_point: Value) -> Value:
        wide = FLOAT64 if scale.dtype == FLOAT64 else FLOAT32
        exact = x.dtype if x.dtype.itemsize >= 4 else wide
        steps = x.astype(exact)
        if exact == scale.dtype == FLOAT32:
            parameters = (_spread(parameter, x, self.blocks) for parameter in (scale, zero_point.astype(exact)))
            return from_steps(steps, *parameters)
        if zero_point.scalar != 0:
            steps = steps - _spread(zero_point, x, self.blocks).astype(exact)
        return (steps.astype(wide) * _spread(scale, x, self.blocks).astype(wide)).astype(scale.dtype)


def _centred(x: Value, zero_point: Value) -> Value:
    return x.astype(INT32) - zero_point.astype(INT32)


def _require_bytes(name: str, x: Value, zero_point: Value) -> None:
    if not is_integer(require_one_dtype(name, x, zero_point)) or x.dtype.itemsize != 1:
        raise DTypeError(f"{name}: expected int8 or uint8, got {x.dtype}")
    _require_fit(name, x, None, zero_point)


class IntegerMatMul(Op):
    """(a - a_zero) @ (b - b_zero) of int8, in int32. Zero points broadcast, for each row of a or column of b."""

    def infer(self, a: Value, b: Value, a_zero: Value, b_zero: Value) -> TensorType:
        _require_bytes("matmul", a, a_zero)
        _require_bytes("matmul", b, b_zero)
        return TensorType(INT32, MatMul().infer(a, b.astype(a.dtype)).shape)

    def expand(self, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
        return MatMul()(_centred(a, a_zero), _centred(b, b_zero))


class IntegerConv(Op):
    """`Conv` of int8 or uint8 less their zero points, in int32. The weights may have a zero point for each filter."""

    window: Window
    groups: int = 1

    def infer(self, x: Value, weights: Value, x_zero: Value, weights_zero: Value) -> TensorType:
        _require_bytes("convolution", x, x_zero)
        _require_bytes("convolution", weights, weights_zero)
        return TensorType(INT32, Conv(self.window, self.groups).infer(x, weights.astype(x.dtype)).shape)

    def expand(self, x: Value, weights: Value, x_zero: Value, weights_zero: Value) -> Value:
        return Conv(self.window, self.groups)(_centred(x, x_zero), _centred(weights, weights_zero))


class DynamicQuantize(Op):
    """uint8 values, with the scale and zero point that just cover the range of `x` and 0."""

    def infer(self, x: Value) -> tuple[TensorType, ...]:
        if not is_float(x.dtype):
            raise DTypeError(f"dynamic_quantize: expected floats, got {x.dtype}")
        return TensorType(UINT8, x.shape), TensorType(x.dtype, ()), TensorType(UINT8, ())

    def expand(self, x: Value) -> tuple[Value, ...]:
        lowest = minimum(reductions.min(x), 0)
        highest = maximum(reductions.max(x), 0)
        scale = where(highest == lowest, 1, (highest - lowest) / 255)
        zero_point = quantize(-lowest, scale)
        return Quantize()(x, scale, zero_point), scale, zero_point


class LookUp(Op):
    """The entry of a table of 256 bytes for each byte of `x`. A negative one counts from the end."""

    def infer(self, x: Value, table: Value) -> TensorType:
        return TensorType(table.dtype, x.shape)

    def expand(self, x: Value, table: Value) -> Value:
        return take(table, x.astype(INT32), 0)


def unpack_bits(packed: Value, bits: int) -> Value:
    """Split each byte of the last axis into fields of `bits`, lowest first."""
    fields = right_shift(expand_dims(packed, -1), np.arange(0, 8, bits, dtype=UINT8)) & (2**bits - 1)
    return reshape(fields, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


class BlockMatMul(Op):
    """Floats of shape (..., K) times N columns of weights that are quantised in blocks along K.

    `packed` is uint8 of shape (N, blocks, block * bits / 8), lowest bits first. `scales` is (N, blocks), and so is
    `zero_points`, unless it is a scalar; it holds one number an element, as uint8 or as floats.
    """

    bits: int
    block: int
    accuracy_level: int = 0  # the least precision allowed for x: 0 its own, 1 float32, 2 float16, 3 bfloat16, 4 int8
    folds = False
    takes_post_ops = True

    def infer(self, x: Value, packed: Value, scales: Value, zero_points: Value) -> TensorType:
        if self.bits not in (2, 4, 8) or self.block < 1 or self.block * self.bits % 8:
            raise ArgumentError(f"block_matmul: cannot pack blocks of {self.block} weights of {self.bits} bits")
        grid = (*packed.shape[:1], size.ceil_div(x.shape[axis_of(-1, x.ndim)], self.block))
        if packed.dtype != UINT8 or not size.same_shape(packed.shape, (*grid, self.block * self.bits // 8)):
            raise ShapeError(f"block_matmul: packed weights of {packed.type} do not fit shape {x.shape}")
        if not size.same_shape(scales.shape, grid) or not (zero_points.ndim == 0 or zero_points.shape == scales.shape):
            raise ShapeError(f"block_matmul: expected scales and zero points of shape {grid}")
        return TensorType(require_one_dtype("block_matmul", x, scales), (*x.shape[:-1], grid[0]))

    def expand(self, x: Value, packed: Value, scales: Value, zero_points: Value) -> Value:
        return matmul(x, self.weights(packed, scales, zero_points, x.shape[-1]))

    def weights(self, packed: Value, scales: Value, zero_points: Value, depth: size.Dim) -> Value:
        """As a matrix of floats."""
        return narrow(self.columns(packed, scales, zero_points), 1, 0, depth).T

    def columns(self, packed: Value, scales: Value, zero_points: Value) -> Value:
        """As floats along the last axis, in whole blocks."""
        steps = unpack_bits(packed, self.bits).astype(scales.dtype) - expand_dims(zero_points.astype(scales.dtype), -1)
        return reshape(steps * expand_dims(scales, -1), (*scales.shape[:-1], scales.shape[-1] * self.block))


class TakeBlockColumns(Op):
    """Columns of the weights of `product`, by index: embeddings that are tied to the logits."""

    product: BlockMatMul
    folds = False

    def infer(self, indices: Value, packed: Value, scales: Value, zero_points: Value) -> TensorType:
        require_integers("take", indices)
        return TensorType(scales.dtype, (*indices.shape, scales.shape[1] * self.product.block))

    def expand(self, indices: Value, *weights: Value) -> Value:
        return self.product.columns(*(take(x, indices, 0) if x.ndim else x for x in weights))


def _along(parameter: Value, x: Value, axis: int) -> Value:
    """One number as a scalar, and a vector as one number for each position of `axis`."""
    if parameter.size == 1:
        return reshape(parameter, ())
    if parameter.ndim != 1:
        return parameter
    return reshape(parameter, (*parameter.shape, *[1] * (x.ndim - 1 - axis_of(axis, x.ndim))))


def _arranged(x: Value, parameters: list[Value], axis: int, block_size: int) -> tuple[Blocks | None, list[Value]]:
    if block_size < 0:
        raise ArgumentError(f"block_size cannot be {block_size}")
    if block_size:
        return Blocks(axis_of(axis, x.ndim), block_size), parameters
    return None, [_along(parameter, x, axis) for parameter in parameters]


def quantize(
    x: Value,
    scale: Operand,
    zero_point: Operand = 0,
    dtype: DTypeLike | None = None,
    axis: int = 1,
    block_size: int = 0,
    saturate: bool = True,
) -> Value:
    """Scales are for the tensor, for each position of `axis`, or for each block along it.

    The dtype defaults to the zero point's, and for a Python int to uint8.
    """
    x, scale = promote(x, scale, floating=True)
    stored = as_dtype(getattr(zero_point, "dtype", UINT8) if dtype is None else dtype)
    zero_point = as_value(x.graph, zero_point, stored)
    blocks, parameters = _arranged(x, [scale, zero_point], axis, block_size)
    return Quantize(blocks, saturate)(x, *parameters)


def dequantize(x: Value, scale: Operand, zero_point: Operand = 0, axis: int = 1, block_size: int = 0) -> Value:
    """The result has the dtype of a scale that is a value, else float32."""
    scale = scale if isinstance(scale, Value) else as_value(x.graph, scale, FLOAT32)
    blocks, parameters = _arranged(x, [scale, as_value(x.graph, zero_point, x.dtype)], axis, block_size)
    return Dequantize(blocks)(x, *parameters)


def dynamic_quantize(x: Value) -> tuple[Value, ...]:
    return x.graph.apply(DynamicQuantize(), [x])


def integer_matmul(a: Value, b: Value, a_zero: Operand = 0, b_zero: Operand = 0) -> Value:
    """As `matmul`. A vector of zero points is for the rows of `a`, or for the columns of `b`."""
    if a.ndim == 1 and b.ndim:
        return squeeze(integer_matmul(expand_dims(a, 0), b, a_zero, b_zero), -2 if b.ndim > 1 else -1)
    if b.ndim == 1 and a.ndim:
        return squeeze(integer_matmul(a, expand_dims(b, 1), a_zero, b_zero), -1)
    a_zero, b_zero = as_value(a.graph, a_zero, a.dtype), as_value(a.graph, b_zero, b.dtype)
    return IntegerMatMul()(a, b, _along(a_zero, a, -2), _along(b_zero, b, -1))


def integer_conv(
    x: Value, weights: Value, window: Window, groups: int = 1, x_zero: Operand = 0, weights_zero: Operand = 0
) -> Value:
    """NHWC, as `Conv`."""
    x_zero, weights_zero = as_value(x.graph, x_zero, x.dtype), as_value(x.graph, weights_zero, weights.dtype)
    return IntegerConv(window, groups)(x, weights, reshape(x_zero, ()), _along(weights_zero, weights, -1))


def block_matmul(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int,
    block_size: int,
    accuracy_level: int = 0,
) -> Value:
    """Operands may be flat after their first axis, or wholly for `scales` and `zero_points`.

    uint8 zero points are packed like the weights, and each column's start a byte. They default to mid-range.
    """
    if bits not in (2, 4, 8) or block_size < 1:
        raise ArgumentError(f"block_matmul: cannot pack blocks of {block_size} weights of {bits} bits")
    op = BlockMatMul(bits, block_size, accuracy_level)
    require_one_dtype("block_matmul", x, scales)
    weights = block_operands(packed, scales, zero_points, bits, size.ceil_div(x.shape[-1], block_size))
    return op(widen_float(x), *weights).astype(x.dtype)


def block_operands(
    packed: Value, scales: Value, zero_points: Value | None, bits: int, blocks: size.Dim
) -> tuple[Value, Value, Value]:
    """The weights as `BlockMatMul` takes them."""
    grid = (packed.shape[0], blocks)
    if zero_points is None:
        zero_points = packed.graph.constant(2 ** (bits - 1), UINT8)
    elif zero_points.dtype == UINT8:
        zero_points = narrow(unpack_bits(reshape(zero_points, (grid[0], -1)), bits), 1, 0, blocks)
    else:
        zero_points = reshape(zero_points, grid)
    return reshape(packed, (*grid, -1)), widen_float(reshape(scales, grid)), zero_points
