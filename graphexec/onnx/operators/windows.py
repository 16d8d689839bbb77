"""Convolution and pooling. ONNX puts channels first and our ops last; rewrites cancel the transposes between."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.registry import operator
from graphexec.ops.views import moveaxis, transpose
from graphexec.ops.windows import Conv, Pool, Slide, Window


def channels_last(x: Value) -> Value:
    return moveaxis(x, 1, -1)


def channels_first(x: Value) -> Value:
    return moveaxis(x, -1, 1)


def taps_first(weights: Value) -> Value:
    return transpose(weights, [*range(2, weights.ndim), 1, 0])


def window_over(
    space: Sequence[Dim],
    kernel_shape: Sequence[Dim],
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    ceil_mode: int = 0,
) -> Window:
    """The window that these attributes, which convolutions and pools share, describe."""
    rank = len(space)
    dilations, pads, strides = dilations or [1] * rank, pads or [0] * 2 * rank, strides or [1] * rank
    if not len(kernel_shape) == len(dilations) == len(strides) == len(pads) / 2 == rank:
        raise ShapeError(f"the kernel, dilations, strides and pads do not fit {rank} spatial axes")
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") or min(strides, default=1) < 1:
        raise ArgumentError(f"auto_pad {auto_pad!r} or strides {strides} are out of range")
    window = []
    for axis, length in enumerate(space):
        slide = Slide(size.specialise(kernel_shape[axis]), strides[axis], dilations[axis])
        if auto_pad.startswith("SAME"):
            total = size.maximum((size.ceil_div(length, slide.stride) - 1) * slide.stride + slide.extent - length, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            slide = slide._replace(before=before, after=total - before)
        elif auto_pad != "VALID":
            slide = slide._replace(before=pads[axis], after=pads[rank + axis])
        window.append(_rounded_up(slide, length) if ceil_mode else slide)
    return tuple(window)


def _rounded_up(slide: Slide, length: Dim) -> Slide:
    """Pad for a last, partial window, unless that would start in the padding."""
    room = slide.extent - 1 - slide.after
    return slide._replace(after=slide.after + size.maximum(size.minimum(slide.stride - 1, room), 0))


@operator("Conv")
def conv(x: Value, weights: Value, bias: Value | None = None, *, group: int = 1, **geometry: Any) -> Value:
    y = Conv(conv_window(x, weights, geometry), group)(channels_last(x), taps_first(weights))
    return channels_first(y if bias is None else y + bias)


def conv_window(x: Value, weights: Value, geometry: dict[str, Any]) -> Window:
    return window_over(x.shape[2:], **{"kernel_shape": weights.shape[2:], **geometry})


@operator("MaxPool")
def max_pool(x: Value, *, storage_order: int = 0, **geometry: Any) -> Value:
    return channels_first(Pool("max", window_over(x.shape[2:], **geometry))(channels_last(x)))
