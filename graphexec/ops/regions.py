"""Pooling over regions of interest."""

import math
from typing import Literal

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops.movement import out_of_range


class RoiPool(Op):
    """Cut regions of NHWC images into `bins` down and across, and pool each bin. Gives (regions, *bins, channels).

    A region is its left, its top, its width and its height. The third operand says which image it lies in.

    "mean" and "max" take bilinear samples, so many along each axis of a bin, or if 0 about one to a pixel. Those
    outside the image are 0, and "max" is of a sample's four terms apart, as ONNX defines it. "pixel max" takes whole
    pixels. A bin with nothing in it gives 0.
    """

    kind: Literal["mean", "max", "pixel max"]
    bins: tuple[int, int]
    samples: int = 0

    def infer(self, x: Value, regions: Value, images: Value) -> TensorType:
        if x.ndim != 4 or size.less(x.shape[1] * x.shape[2], 1):
            raise ShapeError("expected images of four axes, with at least one pixel")
        if images.ndim != 1 or not size.same_shape(regions.shape, (images.size, 4)):
            raise ShapeError(f"regions of shape {regions.shape} do not fit image numbers of shape {images.shape}")
        if min(self.bins) < 1 or self.samples < 0:
            raise ArgumentError(f"cannot pool {self.bins} bins, by {self.samples} samples")
        return TensorType(x.dtype, (images.size, *self.bins, x.shape[-1]))

    def reference(self, x: Array, regions: Array, images: Array) -> Array:
        result = np.zeros((len(regions), *self.bins, x.shape[-1]), x.dtype)
        pool = self._pool_pixels if self.kind == "pixel max" else self._pool_samples
        for region, image, pooled in zip(regions.tolist(), images.tolist(), result, strict=True):
            if not 0 <= image < len(x):
                raise out_of_range(image, len(x))
            if math.isfinite(sum(region)):
                pool(x[image], region, pooled)
        return result

    def _pool_pixels(self, image: Array, region: list[float], pooled: Array) -> None:
        left, top, width, height = map(int, region)
        for i, rows in enumerate(_bin_pixels(top, height, self.bins[0])):
            for j, columns in enumerate(_bin_pixels(left, width, self.bins[1])):
                if (pixels := image[rows, columns]).size:
                    pooled[i, j] = pixels.max((0, 1))

    def _pool_samples(self, image: Array, region: list[float], pooled: Array) -> None:
        left, top, width, height = region
        rows, row_weights = _bin_taps(top, height, self.bins[0], self.samples, image.shape[0])
        columns, column_weights = _bin_taps(left, width, self.bins[1], self.samples, image.shape[1])
        if not (rows.size and columns.size):
            return
        weights = row_weights[:, None, :, None] * column_weights[:, None]
        terms = image[rows[:, None, :, None], columns[:, None]] * weights[..., None]
        samples = rows.shape[1] * columns.shape[1] // 4
        pooled[...] = terms.max((2, 3)) if self.kind == "max" else terms.sum((2, 3)) / samples


def _bin_pixels(first: int, extent: int, bins: int) -> list[slice]:
    bounds = ((first + extent * i // bins, first + size.ceil_div(extent * (i + 1), bins)) for i in range(bins))
    return [slice(max(start, 0), max(size.sample(stop), 0)) for start, stop in bounds]


def _bin_taps(start: float, extent: float, bins: int, samples: int, length: int) -> tuple[Array, Array]:
    """The pixels and the weights along one axis of a region: for each bin, two for each sample."""
    samples = samples or max(math.ceil(np.float32(extent / bins)), 0)
    places = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * extent / bins
    inside = (places >= -1) & (places <= length)
    fractions, wholes = np.modf(places.clip(0, length - 1))
    pixels = np.minimum(np.hstack([wholes, wholes + 1]).astype(INT64), length - 1)
    return pixels, np.hstack([(1 - fractions) * inside, fractions * inside])
