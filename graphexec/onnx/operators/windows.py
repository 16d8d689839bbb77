"""Convolution and pooling. ONNX puts channels first and our ops last; rewrites cancel the transposes between."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphexec.ir import size
from graphexec.ir.dtypes import widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape
from graphexec.onnx.operators.norms import p_norm
from graphexec.onnx.registry import operator
from graphexec.ops import reductions
from graphexec.ops.backward import conv as conv_backward
from graphexec.ops.backward import pool as pool_backward
from graphexec.ops.col2im import Col2Im
from graphexec.ops.functional import spatial
from graphexec.ops.functional.spatial import channels_first, channels_last, filters_last, space_of
from graphexec.ops.movement import iota, take
from graphexec.ops.scatter import scatter
from graphexec.ops.views import broadcast_to, reshape
from graphexec.ops.windows import Conv, Pool, Slide, Window

Ints = Sequence[int]
_AUTO_PADS = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same"}


def window_over(
    space: Shape,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Window:
    """The window that these attributes, which convolutions and pools share, describe."""
    widths = list(zip(pads[: len(space)], pads[len(space) :], strict=True)) or 0
    padding = widths if auto_pad in ("", "NOTSET") else _AUTO_PADS.get(auto_pad, auto_pad)
    window = spatial.window_of(space, kernel_shape, strides or 1, padding, dilations or 1)
    return tuple(s._replace(before=s.after, after=s.before) for s in window) if auto_pad == "SAME_LOWER" else window


def conv_window(x: Value, weights: Value, geometry: dict[str, Any]) -> Window:
    return window_over(space_of(x), **{"kernel_shape": weights.shape[2:], **geometry})


def _fitted(slide: Slide, length: Dim) -> Slide:
    """ONNX Runtime's division rounds towards 0, so a pool that overhangs by less than its stride has one position."""
    padded = length + slide.before + slide.after
    if slide.stride > 1 and size.less(padded, slide.extent) and size.less(max(slide.extent - slide.stride, 0), padded):
        return slide._replace(taps=math.ceil(size.specialise(padded) / slide.dilation), stride=slide.extent)
    return slide


def _fitted_window(x: Value, geometry: dict[str, Any]) -> Window:
    return tuple(map(_fitted, window_over(space_of(x), **geometry), space_of(x)))


def _pool_window(x: Value, ceil_mode: int = 0, **geometry: Any) -> Window:
    window = _fitted_window(x, geometry)
    return spatial.rounded_up(window) if _rounds_up(ceil_mode, geometry) else window


def _rounds_up(ceil_mode: int, geometry: dict[str, Any]) -> bool:
    return bool(ceil_mode) and not geometry.get("auto_pad", "").startswith("SAME")


@operator("Conv")
def conv(x: Value, weights: Value, bias: Value | None = None, *, group: int = 1, **geometry: Any) -> Value:
    y = Conv(conv_window(x, weights, geometry), group)(channels_last(x), filters_last(weights))
    return channels_first(y if bias is None else y + bias)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Ints = (),
    output_shape: Ints = (),
    **geometry: Any,
) -> Value:
    space = space_of(x)
    window = []
    extras = output_padding or [0] * len(space)
    for axis, (slide, length) in enumerate(zip(conv_window(x, weights, geometry), space, strict=True)):
        if output_shape or auto_pad.startswith("SAME"):
            target = output_shape[axis - len(space)] if output_shape else length * slide.stride
            total = (length - 1) * slide.stride + slide.extent + extras[axis] - target
            before = size.maximum(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            slide = slide._replace(before=before, after=total - before)
        window.append(slide._replace(after=slide.after - extras[axis]))
    return channels_first(
        conv_backward.conv_transpose(channels_last(x), filters_last(weights), tuple(window), group, bias)
    )


@operator("Col2Im")
def col2im(columns: Value, image_shape: list[Dim], block_shape: list[int], **geometry: Any) -> Value:
    space = tuple(image_shape)
    taps = math.prod(block_shape)
    window = window_over(space, tuple(block_shape), **geometry)
    batch = columns.shape[0]
    channels = columns.shape[1] // taps
    positions = [slide.positions(length) for slide, length in zip(window, space, strict=True)]
    planes = Col2Im(window, space)(reshape(columns, (batch * channels, taps, *positions)))
    return reshape(planes, (batch, channels, *space))


@operator("MaxPool")
def max_pool(x: Value, *, storage_order: int = 0, outputs: int = 1, **geometry: Any) -> tuple[Value, ...]:
    window = _pool_window(x, **geometry)
    space = space_of(x)
    y = channels_first(Pool("max", window)(channels_last(x)))
    if outputs == 1:
        return (y,)
    pixels = channels_first(pool_backward.MaxPoolIndices(window)(channels_last(x)))
    area = size.product(space)
    if storage_order:
        pixels = take(reshape(iota(x.graph, area), space[::-1]).T, pixels)
    planes = reshape(iota(x.graph, x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * len(space)))
    return y, planes * area + pixels


@operator("MaxUnpool")
def max_unpool(x: Value, indices: Value, output_shape: list[Dim] | None = None, **geometry: Any) -> Value:
    slides = zip(window_over(space_of(x), **geometry), space_of(x), strict=True)
    shape = output_shape or (*x.shape[:2], *((n - 1) * s.stride + s.extent - s.before - s.after for s, n in slides))
    zeros = broadcast_to(x.graph.constant(0, x.dtype), (size.product(shape),))
    return reshape(scatter(zeros, 0, reshape(indices, x.size), reshape(x, x.size)), shape)


@operator("AveragePool")
def average_pool(x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any) -> Value:
    taps, strides, dilations, before, after = zip(*_fitted_window(x, geometry), strict=True)
    padding = list(zip(before, after, strict=True))
    rounds_up = _rounds_up(ceil_mode, geometry)
    return spatial.avg_pool(x, taps, strides, padding, rounds_up, bool(count_include_pad), dilation=dilations)


@operator("LpPool")
def lp_pool(x: Value, *, p: float = 2, **geometry: Any) -> Value:
    return channels_first(p_norm(Pool("sum", _pool_window(x, **geometry)), channels_last(widen_float(x)), p)).astype(
        x.dtype
    )


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return reductions.mean(x, range(2, x.ndim), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return reductions.max(x, range(2, x.ndim), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: float = 2) -> Value:
    return p_norm(lambda powers: reductions.sum(powers, range(2, x.ndim), keepdims=True), widen_float(x), p).astype(
        x.dtype
    )
