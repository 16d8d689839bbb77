"""Pooling over regions of interest."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from graphexec.onnx.registry import operator


def _bin_taps(start: float, extent: float, bins: int, ratio: int, length: int) -> tuple[Array, Array]:
    """The pixels and the weights, (bins, samples, 2), of the samples along one axis of a region."""
    samples = ratio if ratio > 0 else max(math.ceil(extent / bins), 1)
    places = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * extent / bins
    inside, places = (places >= -1) & (places <= length), places.clip(0, length - 1)
    fraction = places % 1
    pixels = np.minimum(places.astype(INT64)[..., None] + [0, 1], length - 1)
    return pixels, np.stack([1 - fraction, fraction], -1) * inside[..., None]


def _averaging(pixels: Array, weights: Array, dtype: DType) -> Array:
    """The matrix from the pixels that the samples span to the mean of each bin."""
    hits = pixels[..., None] == np.arange(pixels.min(), pixels.max() + 1)
    return np.asarray(np.einsum("bstp,bst->bp", hits, weights) / weights.shape[1], dtype)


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
    pixels = np.ascontiguousarray(np.moveaxis(x, 1, -1), FLOAT64 if x.itemsize == 8 else FLOAT32)
    result = np.empty((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for region, batch, pooled in zip(
        regions.astype(float) * spatial_scale - is_centred / 2, batches, result, strict=True
    ):
        width, height = np.maximum(region[2:] - region[:2], -np.inf if is_centred else 1)
        rows, row_weights = _bin_taps(region[1], height, output_height, sampling_ratio, x.shape[2])
        columns, column_weights = _bin_taps(region[0], width, output_width, sampling_ratio, x.shape[3])
        if mode == "max":
            terms = x[batch][:, rows[..., None, None, None], columns] * np.multiply.outer(row_weights, column_weights)
            pooled[...] = terms.max((2, 3, 5, 6))
        else:
            covered = pixels[batch, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
            narrowed = _averaging(columns, column_weights, pixels.dtype) @ covered
            pooled[...] = np.tensordot(_averaging(rows, row_weights, pixels.dtype), narrowed, 1).transpose(2, 0, 1)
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
