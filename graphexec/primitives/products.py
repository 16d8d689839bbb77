"""Primitives that are a sum of products followed by scales, a bias and post-ops."""

from collections.abc import Callable
from typing import Unpack

from graphexec.errors import DTypeError, ShapeError, UnsupportedError
from graphexec.ir import size
from graphexec.ir.dtypes import INT8, INT64, UINT8, is_integer
from graphexec.ir.graph import Value
from graphexec.ops.functional import spatial, upsampling
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.functional.spatial import Padding, PerAxis, channels_first, channels_last, filters_last, per_channel
from graphexec.ops.matmul import MatMul
from graphexec.ops.operands import integer
from graphexec.ops.quantised import Blocks, Dequantize, IntegerMatMul, integer_conv
from graphexec.ops.views import broadcast_to, reshape, transpose
from graphexec.primitives.definition import Definition, Destination, Given, Options, Tensor, broadcasting
from graphexec.primitives.layouts import Layout
from graphexec.primitives.primitive import Primitive, create

Multiply = Callable[..., Value]  # of the source and the weights; for bytes, of their zero points too


def inner_product(
    src: Given,
    weights: Given,
    bias: Given = None,
    dst: Destination = None,
    *,
    group_size: int = 0,
    **options: Unpack[Options],
) -> Primitive:
    """src is (batch, channels, *space), weights are (outputs, channels, *space), and dst is (batch, outputs)."""
    d = Definition("inner_product", options)
    source, kernel = d.tensor("src", src), d.tensor("weights", weights)
    if len(source.shape) < 2 or not size.same_shape(source.shape[1:], kernel.shape[1:]):
        raise ShapeError(f"inner_product: weights of shape {kernel.shape} do not fit src of shape {source.shape}")
    order = [0, *(axis for axis in source.layout.order if axis)]  # so that the source is read as it lies

    def multiply(x: Value, w: Value, *zero_points: Value) -> Value:
        rows = flatten(transpose(x, order), 1)
        columns = flatten(transpose(w, order), 1).T
        return IntegerMatMul()(rows, columns, *zero_points) if zero_points else rows @ columns

    return _product(d, source, kernel, bias, dst, multiply, filters=0, channels=1, group_size=group_size)


def matmul(
    src: Given,
    weights: Given,
    bias: Given = None,
    dst: Destination = None,
    *,
    group_size: int = 0,
    **options: Unpack[Options],
) -> Primitive:
    """(..., M, K) times (..., K, N). The leading axes and the bias broadcast."""
    d = Definition("matmul", options)

    def multiply(x: Value, w: Value, *zero_points: Value) -> Value:
        return IntegerMatMul()(x, w, *zero_points) if zero_points else MatMul()(x, w)

    source, kernel = d.tensor("src", src), d.tensor("weights", weights)
    return _product(d, source, kernel, bias, dst, multiply, filters=-1, channels=-1, group_size=group_size)


def convolution(
    src: Given,
    weights: Given,
    bias: Given = None,
    dst: Destination = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Primitive:
    """src is (batch, channels, *space), and weights are (filters, channels / groups, *taps)."""
    d = Definition("convolution", options)

    def multiply(x: Value, w: Value, *zero_points: Value) -> Value:
        if not zero_points:
            return spatial.conv(x, w, None, stride, padding, dilation, groups)
        window = spatial.window_of(spatial.space_of(x), w.shape[2:], stride, padding, dilation)
        return channels_first(integer_conv(channels_last(x), filters_last(w), window, groups, *zero_points))

    source = d.tensor("src", src, best=Layout.channels_last)
    kernel = d.tensor("weights", weights, best=Layout.filters_last)
    return _product(d, source, kernel, bias, dst, multiply, filters=0, channels=1)


def deconvolution(
    src: Given,
    weights: Given,
    bias: Given = None,
    dst: Destination = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Primitive:
    """src is (batch, channels, *space), and weights are (channels, filters / groups, *taps)."""
    d = Definition("deconvolution", options)
    source = d.tensor("src", src, best=Layout.channels_last)
    kernel = d.tensor("weights", weights, best=Layout.filters_last)
    d.destination(dst, source, kernel)
    offset = d.optional("bias", bias)
    result = upsampling.conv_transpose(
        d.read(source), d.read(kernel), None, stride, padding, output_padding, groups, dilation
    )
    return _biased(d, result, offset, channels=1)


def _product(
    d: Definition,
    source: Tensor,
    kernel: Tensor,
    bias: Given,
    dst: Destination,
    multiply: Multiply,
    filters: int,
    channels: int,
    group_size: int = 0,
) -> Primitive:
    """`filters` is the axis of the weights that becomes axis `channels` of the result."""
    d.destination(dst, source, kernel)
    offset = d.optional("bias", bias, exact=True)
    if group_size:
        return _biased(d, multiply(d.read(source), _by_groups(d, kernel, filters, group_size)), offset, channels)
    if not {source.dtype, kernel.dtype} <= {INT8, UINT8}:
        return _biased(d, multiply(d.read(source), d.read(kernel, filters)), offset, channels)
    source_zero = _zero_point(source, _per_filter(d, source, "zero_point", None))
    kernel_zero = _zero_point(kernel, _per_filter(d, kernel, "zero_point", filters))
    total = multiply(source.logical(), kernel.logical(), source_zero, kernel_zero)
    scales = [_per_filter(d, source, "scale", None), _per_filter(d, kernel, "scale", filters)]
    if given := [scale.astype(d.real) for scale in scales if scale is not None]:
        scale = given[0] * given[1] if len(given) == 2 else given[0]
        total = total.astype(d.real) * (scale if channels == -1 else per_channel(scale, total.astype(d.real)))
    return _biased(d, total, offset, channels)


def _by_groups(d: Definition, kernel: Tensor, filters: int, length: int) -> Value:
    """Weights as floats, where each `length` of them along the summed axis share a scale and a zero point."""
    axis = len(kernel.shape) - 2 if filters else 1
    length = integer(length)
    if len(kernel.shape) < 2 or length < 0 or not size.equal(kernel.shape[axis] % length, 0):
        raise ShapeError(f"{d.kind}: group_size {length} does not divide the depth of weights of shape {kernel.shape}")
    grid = kernel._replace(shape=tuple(n // length if a == axis else n for a, n in enumerate(kernel.shape)))
    scale = d.parameter(grid, "scale", filters)
    zero = _zero_point(kernel, d.parameter(grid, "zero_point", filters))
    scale = d.graph.constant(1, d.real) if scale is None else scale.astype(d.real)
    zero = broadcast_to(zero, grid.shape) if zero.ndim else zero
    return Dequantize(Blocks(axis, length))(kernel.logical(), broadcast_to(scale, grid.shape), zero)


def _zero_point(tensor: Tensor, given: Value | None) -> Value:
    if given is not None and given.dtype != tensor.dtype:
        raise DTypeError(f'"{tensor.name}_zero_point": expected {tensor.dtype}, got {given.dtype}')
    return tensor.storage.graph.constant(0, tensor.dtype) if given is None else given


def _per_filter(d: Definition, tensor: Tensor, kind: str, axis: int | None) -> Value | None:
    """A scale or zero point that can be taken out of the sum: one number, or a vector along `axis`."""
    value = d.parameter(tensor, kind, axis or 0)
    if value is None or value.ndim == 0:
        return value
    if axis is None or value.size != value.shape[axis] or (axis == 0 and value.ndim < len(tensor.shape)):
        allowed = "one number" if axis is None else "one number, or one for each output channel"
        raise UnsupportedError(f'"{tensor.name}_{kind}" of an integer {d.kind} is {allowed}')
    return reshape(value, -1)


def _biased(d: Definition, total: Value, offset: Value | None, channels: int) -> Primitive:
    if offset is not None:
        dtype = INT64 if is_integer(total.dtype) and is_integer(offset.dtype) else d.real
        total, offset = total.astype(dtype), offset.astype(dtype)
        total = total + (broadcasting("bias", offset, total.shape) if channels == -1 else per_channel(offset, total))
    d.store(total, channels)
    return create(d)
