"""Chooses Winograd's algorithm for a 3x3 int8 convolution where it pays, and transforms the weights for it."""

import math

import numpy as np

from graphexec._kernels.conv.winograd_int8 import transform_weights
from graphexec._kernels.gemm.pack_b import PANEL_COLUMNS, VECTOR_LANES
from graphexec.cpu import cost_model, structs, tuning
from graphexec.cpu.arguments import borrowed
from graphexec.cpu.lower import int8
from graphexec.cpu.lower.window import kernel_window, with_contiguous_channels
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights.memory import weight_array
from graphexec.ir.data import Data
from graphexec.ir.dtypes import Array
from graphexec.ops.quantised import IntegerConv
from graphexec.ops.rescaled import Requantised
from graphexec.plan.lowering import Call, Declined

# Transformed pixels reach 100 * 255 and weights 49 times their own size, and the pair trick adds the two in int16.
_LARGEST_WEIGHT = (2**15 - 1 - 100 * 255) // 49
_LARGEST_FILTER = (2**25 - 1) // 255  # the sum of its weights' sizes


def lower_winograd_int8(planner: CpuPlanner, op: Requantised, call: Call) -> None:
    x, filters, x_zero, filters_zero = call.inputs[:4]
    conv = op.product
    data = filters.data
    zeros = filters_zero.data
    if not (isinstance(conv, IntegerConv) and conv.groups == 1 and [s.spacing for s in conv.window] == [(3, 1, 1)] * 2):
        raise Declined("not 3x3, with stride 1 and one group")
    if not (data and zeros and data.size) or data.shape[2] % 4 or data.shape[3] % VECTOR_LANES:
        raise Declined("not constant weights, with whole words of channels and whole vectors of filters")
    channels, columns = data.shape[2:]

    def cycles(size: int, shape: tuple[int, ...]) -> float:
        return cost_model.int8_winograd(cost_model.Layer(shape, (3, 3), channels), size)

    if cost_model.cheapest((1, 4), cycles, call.outputs[0].shape) == 1:
        raise Declined("the direct algorithm costs less")
    transformed = planner.resources.get((data, zeros, "int8 winograd"), lambda: _transformed(data, zeros))
    if transformed is None:
        raise Declined("the weights are so large that sums could overflow")
    images = with_contiguous_channels(planner, conv.window, x)
    arguments = structs.WinogradInt8(
        window=kernel_window(conv.window, images, channels),
        images=images,
        coding=int8.coding(planner, x_zero),
        batch=images.shape[0],
        columns=columns,
        b=borrowed(transformed),
        paired=tuning.CPU.int16_pairs > 1,
        rescaling=int8.rescaling(planner, op, call),
    )
    planner.emit("winograd int8", arguments)


def _transformed(filters: Data, zeros: Data) -> Array | None:
    """`WinogradInt8.b`, from (3, 3, channels, columns)."""
    taps = filters.array().astype(np.int16) - zeros.array()
    sizes = np.abs(taps)
    if sizes.max() > _LARGEST_WEIGHT or sizes.sum(axis=(0, 1, 2)).max() > _LARGEST_FILTER:
        return None
    taps = np.pad(taps, [(0, 0), (0, 0), (0, -taps.shape[2] % (4 * VECTOR_LANES)), (0, 0)])
    words = taps.shape[2] // 2
    panels = math.ceil(taps.shape[3] / PANEL_COLUMNS)
    result = weight_array((panels, 36, 1 + words, PANEL_COLUMNS), np.dtype(np.int32))
    transform_weights(taps, result)
    return result
