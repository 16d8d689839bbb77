"""What Winograd's and Toom-Cook's kernels need to know which outputs they may compute."""

import math
from typing import NamedTuple

import numpy as np

from graphexec._kernels.conv.screen import LEAST_TILE_SPREAD
from graphexec._kernels.gemm.pack_b import PANEL_COLUMNS
from graphexec._kernels.gemm.spread import Shortcut, panel_spreads
from graphexec.cpu import structs
from graphexec.cpu.lower.window import images_of, kernel_window
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import sample, specialise
from graphexec.ops.views import reshape
from graphexec.ops.windows import Conv
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.structure import channel_sizes

_LEAST_SIZE = 1e-6  # so that a vast number in a channel with no weights, which could overflow, is still noticed


class _Needs(NamedTuple):
    spread: float
    sizes: tuple[Array, Array] | None  # of each channel's weights, at least and at most


def require_dense(planner: CpuPlanner, filters: Value, tile_pixels: int, rounding: float = 1) -> None:
    """Decline if on rectified noise most outputs would be computed directly anyway."""
    channels = sample(filters.shape[-2])
    terms = math.prod(map(sample, filters.shape[:-1]))
    usual = terms / math.sqrt(math.pi * tile_pixels * channels)
    if usual < rounding * (_needs(planner, filters.data).spread if filters.data else LEAST_TILE_SPREAD):
        raise Declined("the weights are too few, or sparse, peaked or whole")


def screened(planner: CpuPlanner, op: Conv, call: Call, rounding: float = 1) -> structs.Screened:
    """The convolution, but for its post-ops."""
    filters = call.inputs[1]
    images = images_of(planner, op.window, call, in_place=True)
    *_, channels, columns = shape = tuple(map(specialise, filters.shape))
    stack = reshape(filters, (1, math.prod(shape[:-1]), columns))
    window = kernel_window(op.window, images, channels)
    result = structs.Screened(window=window, images=images, batch=images.shape[0], rounding=rounding)
    if not filters.data:
        spreads = planner.scratch(TensorType(FLOAT32, (math.ceil(columns / PANEL_COLUMNS),)))
        direct = float_weights.packed_each_run(planner, stack, spreads=spreads)
        return result.replace(direct=direct, spreads=spreads, spread_count=spreads.shape[0])
    spread, sizes = _needs(planner, filters.data)
    least, most = (planner.constant(Data(each)) for each in sizes) if sizes else (None, None)
    return result.replace(
        direct=float_weights.packed(planner, stack, float_weights.Format()).panels,
        least_sizes=least,
        most_sizes=most,
        spreads=planner.constant(Data(np.array([spread], FLOAT32))),
        spread_count=1,
    )


def _needs(planner: CpuPlanner, filters: Data) -> _Needs:
    def judge() -> _Needs:
        weights = np.require(filters.array(), FLOAT32, "A").reshape(-1, *filters.shape[-2:])
        sizes = channel_sizes(weights)
        is_even = sizes.dependable.min() > 1 / 2 and sizes.dependable.max() < 2
        least = np.ones_like(sizes.typical) if is_even else sizes.dependable
        most = np.where(least, least, np.maximum(sizes.largest, _LEAST_SIZE))
        by_row = np.broadcast_to(least, weights.shape[:2])
        if weights.strides[0] < weights.strides[1]:  # the rows' order does not matter, so take one that needs no copy
            weights = weights.swapaxes(0, 1)
            by_row = by_row.T
        spread = float(panel_spreads(weights.reshape(by_row.size, -1), by_row.flatten(), Shortcut.TRANSFORMING).max())
        return _Needs(max(spread, LEAST_TILE_SPREAD), None if is_even else (least, most))

    return planner.resources.get((filters, "spread"), judge)
