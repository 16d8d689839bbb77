"""Pooling over regions of interest."""

from __future__ import annotations

from collections.abc import Sequence

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, widen_float
from graphexec.ir.graph import Value
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops.functional.spatial import channels_first, channels_last
from graphexec.ops.movement import concatenate
from graphexec.ops.regions import RoiPool


def _require_rows(regions: Value, length: int) -> None:
    if regions.ndim != 2 or not size.equal(regions.shape[1], length):
        raise ShapeError(f"expected {length} numbers for each region, got shape {regions.shape}")


def _pooled(op: RoiPool, x: Value, starts: Value, extents: Value, images: Value) -> Value:
    pooled = op(channels_last(widen_float(x)), concatenate([starts, extents], 1), images.astype(INT64))
    return channels_first(pooled).astype(x.dtype)


@operator("RoiAlign")
def roi_align(
    x: Value,
    regions: Value,
    batches: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
    opset: int,
) -> Value:
    _require_rows(regions, 4)
    is_centred = coordinate_transformation_mode == "half_pixel" or (not coordinate_transformation_mode and opset >= 16)
    corners = widen_float(regions) * spatial_scale - is_centred / 2
    extents = corners[:, 2:] - corners[:, :2]
    op = RoiPool("max" if mode == "max" else "mean", (output_height, output_width), max(sampling_ratio, 0))
    return _pooled(op, x, corners[:, :2], extents if is_centred else f.maximum(extents, 1), batches)


@operator("MaxRoiPool")
def max_roi_pool(x: Value, regions: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1) -> Value:
    _require_rows(regions, 5)
    down, across = pooled_shape
    scaled = widen_float(regions)[:, 1:] * spatial_scale
    corners = f.sign(scaled) * f.floor(f.abs(scaled) + 0.5)
    extents = f.maximum(corners[:, 2:] - corners[:, :2] + 1, 1)
    return _pooled(RoiPool("pixel max", (down, across)), x, corners[:, :2], extents, regions[:, 0])
