"""Operators that read images between their pixels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import INT64, Array
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.operators.indexing import along
from graphexec.onnx.operators.norms import widened
from graphexec.onnx.operators.windows import conv_window
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops import resample
from graphexec.ops.arithmetic import clip
from graphexec.ops.movement import iota, take
from graphexec.ops.spatial import channels_first, channels_last, space_of
from graphexec.ops.views import expand_dims, reshape


@operator("Resize")
def resize(
    x: Value,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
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
    factors: Sequence[float | resample.Scale] | None = scales or None
    if sizes and keep_aspect_ratio_policy != "stretch":
        choose = {"not_larger": min, "not_smaller": max}[keep_aspect_ratio_policy]
        pairs = [(size.specialise(new), size.specialise(x.shape[axis])) for new, axis in zip(sizes, axes, strict=True)]
        new, old = choose(pairs, key=lambda pair: pair[0] / pair[1])
        factors, sizes = [resample.Scale(new, old)] * len(axes), [(2 * n * new + old) // (2 * old) for _, n in pairs]
    is_cropped = roi and coordinate_transformation_mode == "tf_crop_and_resize"
    return resample.resize(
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
    return resample.resize(x, range(x.ndim), scales=scales, mode=mode, coordinates="asymmetric", rounding="floor")


def _taps(coordinate: Value, mode: str) -> list[tuple[Value, Value | float]]:
    """The pixels of one axis that make up a sample, with their weights."""
    if mode == "nearest":
        return [(f.rint(coordinate), 1.0)]
    left = f.floor(coordinate)
    fraction = coordinate - left
    if mode == "linear":
        return [(left, 1 - fraction), (left + 1, fraction)]
    steps = {"cubic": (-1, 0, 1, 2)}[mode]
    return [(left + step, resample.cubic(f.abs(fraction - step), -0.75)) for step in steps]


def _reflected(coordinate: Value, length: Dim, align_corners: int) -> Value:
    margin = 0.0 if align_corners else 0.5
    span = coordinate.graph.sizes(length).astype(coordinate.dtype) - (1 - 2 * margin)
    return f.where(span > 0, span - f.abs((coordinate + margin) % (2 * span) - span) - margin, 0)


def _sample(x: Value, taps: Sequence[Sequence[tuple[Value, Value | float]]]) -> Value:
    """Weighted sums of the pixels of a channels-last `x`, with taps for each axis. Pixels outside it are zero."""
    rows, axes = reshape(x, (size.product(x.shape[:-1]), x.shape[-1])), []
    for length, pairs in zip(x.shape[1:-1], taps, strict=True):
        inside = [(position >= 0) & (position < length) for position, _ in pairs]
        axes.append(
            [
                (f.where(ok, p, 0).astype(INT64), ok.astype(x.dtype) * w)
                for ok, (p, w) in zip(inside, pairs, strict=True)
            ]
        )
    terms = []
    for corner in itertools.product(*axes):
        row = along(iota(x.graph, x.shape[0]), 0, corner[0][0].ndim)
        for length, (position, _) in zip(x.shape[1:-1], corner, strict=True):
            row = row * length + position
        terms.append(take(rows, row, 0) * expand_dims(functools.reduce(f.multiply, [w for _, w in corner]), -1))
    return functools.reduce(f.add, terms)


@operator("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    def moved_inside(coordinate: Value, length: Dim) -> Value:
        if padding_mode == "zeros":
            return coordinate
        is_reflected = {"border": False, "reflection": True}[padding_mode]
        return clip(_reflected(coordinate, length, align_corners) if is_reflected else coordinate, 0, length - 1)

    taps, mode = [], mode.removeprefix("bi")
    for axis, length in enumerate(space_of(x)):
        share = (widened(grid)[..., -1 - axis] + 1) / 2
        coordinate = share * (length - 1) if align_corners else share * length - 0.5
        if mode == "cubic":
            taps.append([(moved_inside(position, length), weight) for position, weight in _taps(coordinate, mode)])
        else:
            taps.append(_taps(moved_inside(coordinate, length), mode))
    pixels = channels_last(x).astype(widened(x).dtype if x.dtype.kind not in "iub" else taps[0][0][0].dtype)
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
    window, (batch, channels, *space) = conv_window(x, weights, geometry), x.shape
    places, count, rank = offsets.shape[2:], math.prod(slide.taps for slide in window), len(window)
    shifts = reshape(offsets, (batch * offset_group, count, rank, *places))
    corners = np.indices([slide.taps for slide in window]).reshape(rank, count, *[1] * rank)
    taps = []
    for axis, slide in enumerate(window):
        origins = along(iota(x.graph, places[axis]), axis, rank) * slide.stride - slide.before
        taps.append(_taps(shifts[:, :, axis] + (origins + corners[axis] * slide.dilation), "linear"))
    samples = _sample(channels_last(reshape(x, (batch * offset_group, channels // offset_group, *space))), taps)
    samples = samples if mask is None else samples * reshape(mask, (*samples.shape[:-1], 1))
    columns = reshape(channels_first(samples), (batch, group, channels // group * count, size.product(places)))
    y = reshape(reshape(weights, (group, weights.shape[0] // group, -1)) @ columns, (batch, weights.shape[0], *places))
    return y if bias is None else y + along(bias, 1, y.ndim)


def _bin_taps(start: float, extent: float, bins: int, ratio: int, length: int) -> tuple[Array, Array]:
    """The pixels and the weights, (bins, samples, 2), of the samples along one axis of a region."""
    samples = ratio if ratio > 0 else max(math.ceil(extent / bins), 1)
    places = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * extent / bins
    inside, places = (places >= -1) & (places <= length), places.clip(0, length - 1)
    fraction = places % 1
    pixels = np.minimum(places.astype(INT64)[..., None] + [0, 1], length - 1)
    return pixels, np.stack([1 - fraction, fraction], -1) * inside[..., None]


@operator("RoiAlign", on_host=True)
def roi_align(
    x: Array,
    regions: Array,
    batches: Array,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
    opset: int,
) -> Array:
    is_centred = coordinate_transformation_mode == "half_pixel" or (not coordinate_transformation_mode and opset >= 16)
    result = np.empty((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for region, batch, pooled in zip(
        regions.astype(float) * spatial_scale - is_centred / 2, batches, result, strict=True
    ):
        width, height = np.maximum(region[2:] - region[:2], -np.inf if is_centred else 1)
        rows, row_weights = _bin_taps(region[1], height, output_height, sampling_ratio, x.shape[2])
        columns, column_weights = _bin_taps(region[0], width, output_width, sampling_ratio, x.shape[3])
        terms = x[batch][:, rows[..., None, None, None], columns] * np.multiply.outer(row_weights, column_weights)
        pooled[...] = terms.max((2, 3, 5, 6)) if mode == "max" else terms.sum((3, 6)).mean((2, 4))
    return result


@operator("MaxRoiPool", on_host=True)
def max_roi_pool(x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1) -> Array:
    def bins(first: int, last: int, count: int) -> list[slice]:
        extent = max(last - first + 1, 1)
        bounds = ((first + extent * i // count, first - extent * (i + 1) // -count) for i in range(count))
        return [slice(max(start, 0), max(stop, 0)) for start, stop in bounds]

    result = np.zeros((len(regions), x.shape[1], *pooled_shape), x.dtype)
    for region, pooled in zip(regions.astype(float), result, strict=True):
        left, top, right, bottom = (math.floor(edge * spatial_scale + 0.5) for edge in region[1:])
        for i, rows in enumerate(bins(top, bottom, pooled_shape[0])):
            for j, columns in enumerate(bins(left, right, pooled_shape[1])):
                if (pixels := x[int(region[0]), :, rows, columns]).size:
                    pooled[:, i, j] = pixels.max((1, 2))
    return result
