"""Operators that read images between their pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import INT64, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.operators.indexing import along
from graphexec.onnx.operators.windows import conv_window
from graphexec.onnx.ratios import as_bits
from graphexec.onnx.registry import Known, fixed, operator
from graphexec.onnx.tracer import known
from graphexec.ops import formulas as f
from graphexec.ops import resample, resizing
from graphexec.ops.functional.arithmetic import clip
from graphexec.ops.functional.arranging import stack
from graphexec.ops.functional.spatial import channels_first, channels_last, space_of
from graphexec.ops.movement import iota
from graphexec.ops.views import moveaxis, reshape


def _factors(scales: Value) -> Sequence[float | resizing.Scale]:
    """Scales that vary stay symbolic."""
    if scales.data or (bits := as_bits(scales)) is None:
        return [float(fixed(element)) for element in known(scales).flat]
    return [resizing.fraction_of(element) for element in bits.flat]


def _extreme(scales: Sequence[resizing.Scale], least: bool) -> resizing.Scale:
    best, *others = scales
    for scale in others:
        if size.less(scale.outputs * best.inputs, best.outputs * scale.inputs) == least:
            best = scale
    return best


@operator("Resize")
def resize(
    x: Value,
    roi: list[float] | None = None,
    scales: Known | None = None,
    sizes: list[Dim] | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Value:
    if opset < 11:  # its second input was the scales
        return upsample(x, roi or [], mode=mode)
    axes = axes or range(x.ndim)
    factors = None if scales is None else _factors(scales) or None
    if sizes and keep_aspect_ratio_policy != "stretch":
        wanted = [resizing.Scale(new, x.shape[axis]) for new, axis in zip(sizes, axes, strict=True)]
        scale = _extreme(wanted, {"not_larger": True, "not_smaller": False}[keep_aspect_ratio_policy])
        factors = [scale] * len(axes)
        sizes = [(2 * x.shape[axis] * scale.outputs + scale.inputs) // (2 * scale.inputs) for axis in axes]
    is_cropped = roi and coordinate_transformation_mode == "tf_crop_and_resize"
    return resizing.resize(
        x,
        axes,
        sizes or None,
        factors,
        mode=mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_coefficient=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
        crops=list(zip(roi[: len(axes)], roi[len(axes) :], strict=True)) if roi and is_cropped else None,
        fill=extrapolation_value,
    )


@operator("Upsample")
def upsample(x: Value, scales: list[float], *, mode: str = "nearest") -> Value:
    mode = mode.removeprefix("bi")
    if mode == "nearest" and min(scales, default=1) < 1:  # the standard does not say; ONNX Runtime rounds these up
        shrinking = [min(scale, 1) for scale in scales]
        x = resizing.resize(x, range(x.ndim), scales=shrinking, coordinates="asymmetric", rounding="ceil")
        scales = [max(scale, 1) for scale in scales]
    return resizing.resize(x, range(x.ndim), scales=scales, mode=mode, coordinates="asymmetric", rounding="floor")


def _taps(coordinate: Value, mode: str) -> list[tuple[Value, Value | float]]:
    """The pixels of one axis that make up a sample, with their weights."""
    if mode == "nearest":
        return [(f.rint(coordinate), 1.0)]
    left = f.floor(coordinate)
    fraction = coordinate - left
    if mode == "linear":
        return [(left, 1 - fraction), (left + 1, fraction)]
    steps = {"cubic": (-1, 0, 1, 2)}[mode]
    return [(left + step, resizing.cubic(f.abs(fraction - step), -0.75)) for step in steps]


def _reflected(coordinate: Value, length: Dim, align_corners: int) -> Value:
    margin = 0.0 if align_corners else 0.5
    span = coordinate.graph.sizes(length).astype(coordinate.dtype) - (1 - 2 * margin)
    return f.where(span > 0, span - f.abs((coordinate + margin) % (2 * span) - span) - margin, 0)


def _sample(x: Value, taps: Sequence[Sequence[tuple[Value, Value | float]]]) -> Value:
    """Weighted sums of the pixels of an NHWC `x`, with taps for each axis. Pixels outside it are zero."""
    rank = taps[0][0][0].ndim
    corners: list[tuple[Value, Value | float]] = [(along(iota(x.graph, x.shape[0]), 0, rank), 1.0)]
    for length, pairs in zip(x.shape[1:-1], taps, strict=True):
        inside = [((position >= 0) & (position < length), position, weight) for position, weight in pairs]
        kept = [
            (f.where(ok, position, 0).astype(INT64), ok.astype(x.dtype) * weight) for ok, position, weight in inside
        ]
        corners = [(row * length + position, weight * share) for row, share in corners for position, weight in kept]
    rows, weights = (stack(column, -1) for column in zip(*corners, strict=True))
    tables = reshape(rows, (-1, len(corners))), reshape(weights, (-1, len(corners)))
    samples = resample.blend(reshape(x, (size.product(x.shape[:-1]), x.shape[-1])), {0: tables})
    return reshape(samples, (*rows.shape[:-1], x.shape[-1]))


@operator("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    def moved_inside(coordinate: Value, length: Dim) -> Value:
        if padding_mode == "zeros":
            return coordinate
        is_reflected = {"border": False, "reflection": True}[padding_mode]
        return clip(_reflected(coordinate, length, align_corners) if is_reflected else coordinate, 0, length - 1)

    taps = []
    mode = mode.removeprefix("bi")
    for axis, length in enumerate(space_of(x)):
        share = (widen_float(grid)[..., -1 - axis] + 1) / 2
        coordinate = share * (length - 1) if align_corners else share * length - 0.5
        if mode == "cubic":
            taps.append([(moved_inside(position, length), weight) for position, weight in _taps(coordinate, mode)])
        else:
            taps.append(_taps(moved_inside(coordinate, length), mode))
    pixels = channels_last(x).astype(widen_float(x).dtype if x.dtype.kind not in "iub" else taps[0][0][0].dtype)
    return channels_first(_sample(pixels, taps)).astype(x.dtype)


@operator("DeformConv")
def deform_conv(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Value:
    window = conv_window(x, weights, geometry)
    batch, channels, *space = x.shape
    places = offsets.shape[2:]
    count = math.prod(slide.taps for slide in window)
    rank = len(window)
    shifts = reshape(offsets, (batch * offset_group, count, rank, *places))
    corners = np.indices([slide.taps for slide in window]).reshape(rank, count, *[1] * rank)
    taps = []
    for axis, slide in enumerate(window):
        origins = along(iota(x.graph, places[axis]), axis, rank) * slide.stride - slide.before
        coordinates = shifts[:, :, axis] + (origins + corners[axis] * slide.dilation)
        taps.append(_taps(moveaxis(coordinates, 1, -1), "linear"))
    samples = _sample(channels_last(reshape(x, (batch * offset_group, channels // offset_group, *space))), taps)
    if mask is not None:
        samples = samples * moveaxis(reshape(mask, (batch * offset_group, count, *places, 1)), 1, -2)
    pixels = size.product(places)
    by_offset_group = reshape(samples, (batch, offset_group, pixels, count, channels // offset_group))
    by_group = reshape(moveaxis(by_offset_group, 1, -2), (batch, pixels, count, group, channels // group))
    depth = count * (channels // group)
    rows = reshape(moveaxis(by_group, -2, 1), (batch, group, pixels, depth))
    filters = reshape(channels_last(weights), (group, weights.shape[0] // group, depth))
    y = reshape((rows @ filters.mT).mT, (batch, weights.shape[0], *places))
    return y if bias is None else y + along(bias, 1, y.ndim)
