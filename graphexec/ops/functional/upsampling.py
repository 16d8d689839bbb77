"""PyTorch's functions that enlarge or regroup tensors of shape (batch, channels, *space)."""

from collections.abc import Sequence

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, equal
from graphexec.ops.backward import conv as conv_backward
from graphexec.ops.functional.spatial import (
    Padding,
    PerAxis,
    channels_first,
    channels_last,
    filters_last,
    per_axis,
    per_channel,
    space_of,
    window_of,
)
from graphexec.ops.operands import Operand, axis_of, promote
from graphexec.ops.resizing import resize
from graphexec.ops.views import reshape, swapaxes, transpose

# Each of PyTorch's modes, as the options of `resize` that it stands for.
_INTERPOLATIONS = {
    "nearest": ("nearest", "asymmetric", "floor"),
    "nearest-exact": ("nearest", "half_pixel", "round_prefer_ceil"),
    **dict.fromkeys(["linear", "bilinear", "trilinear"], ("linear", "half_pixel", "floor")),
    "bicubic": ("cubic", "half_pixel", "floor"),
}


def conv_transpose(
    x: Operand,
    weight: Operand,
    bias: Operand = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Value:
    """`weight` is of shape (channels, filters / groups, *taps)."""
    x, weight = promote(x, weight)
    space = space_of(x)
    if weight.ndim != x.ndim or not equal(x.shape[1], weight.shape[0]):
        raise ShapeError(f"conv_transpose: weights of shape {weight.shape} do not fit shape {x.shape}")
    if str(padding) == "same":
        raise ArgumentError('conv_transpose: padding cannot be "same"')
    slides = window_of(space, weight.shape[2:], stride, padding, dilation)
    extras = per_axis("output_padding", output_padding, len(space))
    window = tuple(slide._replace(after=slide.after - extra) for slide, extra in zip(slides, extras, strict=True))
    filters = filters_last(weight, groups)
    result = channels_first(conv_backward.conv_transpose(channels_last(x), filters, window, groups))
    return result if bias is None else result + per_channel(bias, result)


def interpolate(
    x: Value,
    size: Dim | Sequence[Dim] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Value:
    rank = len(space_of(x))
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate takes either a size or a scale_factor")
    if mode not in _INTERPOLATIONS:
        raise ArgumentError(f"interpolate: mode is one of {', '.join(_INTERPOLATIONS)}, got {mode!r}")
    kind, coordinates, rounding = _INTERPOLATIONS[mode]
    sizes = None if size is None else per_axis("size", size, rank)
    scales = None if scale_factor is None else per_axis("scale_factor", scale_factor, rank)
    if align_corners:  # the corners that align are those of the result's whole pixels
        coordinates = "align_corners"
        sizes = [*resize(x, range(2, x.ndim), sizes, scales).shape[2:]]
        scales = None
    pixels = resize(
        channels_last(x), range(1, rank + 1), sizes, scales, mode=kind, coordinates=coordinates, rounding=rounding
    )
    return channels_first(pixels)


def channel_shuffle(x: Value, groups: int, axis: int = 1) -> Value:
    axis = axis_of(axis, x.ndim)
    if groups < 1 or not equal(x.shape[axis] % groups, 0):
        raise ShapeError(f"cannot split {x.shape[axis]} channels into {groups} groups")
    grouped = reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
    return reshape(swapaxes(grouped, axis, axis + 1), x.shape)


def pixel_shuffle(x: Value, upscale_factor: int) -> Value:
    factor = upscale_factor
    if x.ndim != 4 or factor < 1 or not equal(x.shape[1] % factor**2, 0):
        raise ShapeError(f"cannot make blocks of {factor} by {factor} pixels from the channels of shape {x.shape}")
    batch, channels, height, width = x.shape
    blocks = reshape(x, (batch, channels // factor**2, factor, factor, height, width))
    return reshape(transpose(blocks, (0, 1, 4, 2, 5, 3)), (*blocks.shape[:2], height * factor, width * factor))
