"""Primitives that are a sum of products followed by scales, a bias and post-ops."""

from collections.abc import Callable
from typing import Unpack

from graphexec.errors import DTypeError, ShapeError, UnsupportedError
from graphexec.ir import size
from graphexec.ir.dtypes import INT8, INT64, UINT8, is_integer
from graphexec.ir.graph import Value
from graphexec.ops import spatial, upsampling
from graphexec.ops.arranging import flatten
from graphexec.ops.matmul import MatMul
from graphexec.ops.quantised import IntegerMatMul, integer_conv
from graphexec.ops.spatial import Padding, PerAxis, channels_first, channels_last, filters_last, per_channel
from graphexec.ops.views import reshape, transpose
from graphexec.primitives.definition import Definition, Destination, Given, Options, Tensor, broadcasting
from graphexec.primitives.primitive import Primitive, create

Multiply = Callable[..., Value]  # of the source and the weights; for bytes, of their zero points too


def inner_product(
    src: Given, weights: Given, bias: Given = None, dst: Destination = None, **options: Unpack[Options]
) -> Primitive:
    """src is (batch, channels, *space), weights are (outputs, channels, *space), and dst is (batch, outputs)."""
    d = Definition("inner_product", options)
    source, kernel = d.tensor("src", src), d.tensor("weights", weights)
    if len(source.shape) < 2 or not size.same_shape(source.shape[1:], kernel.shape[1:]):
        raise ShapeError(f"inner_product: weights of shape {kernel.shape} do not fit src of shape {source.shape}")
    order = [0, *(axis for axis in source.layout.order if axis)]  # so that the source is read as it lies

    def multiply(x: Value, w: Value, *zero_points: Value) -> Value:
        rows, columns = flatten(transpose(x, order), 1), flatten(transpose(w, order), 1).T
        return IntegerMatMul()(rows, columns, *zero_points) if zero_points else rows @ columns

    return _product(d, source, kernel, bias, dst, multiply, filters=0, channels=1)


def matmul(
    src: Given, weights: Given, bias: Given = None, dst: Destination = None, **options: Unpack[Options]
) -> Primitive:
    """(..., M, K) times (..., K, N). The leading axes and the bias broadcast."""
    d = Definition("matmul", options)

    def multiply(x: Value, w: Value, *zero_points: Value) -> Value:
        return IntegerMatMul()(x, w, *zero_points) if zero_points else MatMul()(x, w)

    return _product(d, d.tensor("src", src), d.tensor("weights", weights), bias, dst, multiply, filters=-1, channels=-1)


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

    return _product(d, d.tensor("src", src), d.tensor("weights", weights), bias, dst, multiply, filters=0, channels=1)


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
    source, kernel = d.tensor("src", src), d.tensor("weights", weights)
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
) -> Primitive:
    """`filters` is the axis of the weights that becomes axis `channels` of the result."""
    d.destination(dst, source, kernel)
    offset = d.optional("bias", bias, exact=True)
    if not {source.dtype, kernel.dtype} <= {INT8, UINT8}:
        return _biased(d, multiply(d.read(source), d.read(kernel, filters)), offset, channels)
    zero_points = [_per_filter(d, source, "zero_point", None), _per_filter(d, kernel, "zero_point", filters)]
    for tensor, zero_point in zip((source, kernel), zero_points, strict=True):
        if zero_point is not None and zero_point.dtype != tensor.dtype:
            raise DTypeError(f'"{tensor.name}_zero_point": expected {tensor.dtype}, got {zero_point.dtype}')
    x, w = source.logical(), kernel.logical()
    zeros = [d.graph.constant(0, v.dtype) if z is None else z for v, z in zip((x, w), zero_points, strict=True)]
    total = multiply(x, w, *zeros)
    scales = [_per_filter(d, source, "scale", None), _per_filter(d, kernel, "scale", filters)]
    if given := [scale.astype(d.real) for scale in scales if scale is not None]:
        scale = given[0] * given[1] if len(given) == 2 else given[0]
        total = total.astype(d.real) * (scale if channels == -1 else per_channel(scale, total.astype(d.real)))
    return _biased(d, total, offset, channels)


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
