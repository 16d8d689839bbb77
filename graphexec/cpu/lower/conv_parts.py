"""A convolution as the sum of others, each on a part of its window."""

import itertools
import math
from typing import NamedTuple

from graphexec.cpu import cost_model
from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, less
from graphexec.ops import formulas
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.fused import Fused, Link
from graphexec.ops.movement import pad_axis, pad_constant
from graphexec.ops.views import moveaxis, narrow, reshape
from graphexec.ops.windows import Conv, Slide
from graphexec.plan.lowering import Call, Declined, takes_post_ops

LONGEST_SUM = 2048  # in one accumulator; beyond it, the rounding errors of equal terms could add up to too much
_MOST_TERMS = 16  # of a chain, each of which is a stream for the hardware to follow
_TOOM_COOK_GAIN = 1.5  # over im2col, typically


class _Reach(NamedTuple):
    """The outputs along an axis for which one tap falls inside the image."""

    tap: int
    first: Dim
    length: Dim
    pixel: Dim  # under the first


@takes_post_ops
def lower_long_depthwise(planner: CpuPlanner, op: Conv, call: Call) -> None:
    call.require(FLOAT32)
    x, filters = call.inputs
    taps = [slide.taps for slide in op.window]
    if filters.shape[-2:] != (1, op.groups) or math.prod(taps) <= LONGEST_SUM:
        raise Declined("not one long filter for each channel")
    axis = taps.index(max(taps))
    slide = op.window[axis]
    padded = pad_axis(x, 1 + axis, slide.before, slide.after)
    halves = []
    for first, count in (0, slide.taps // 2), (slide.taps // 2, slide.taps - slide.taps // 2):
        length = padded.shape[1 + axis] - (slide.taps - count) * slide.dilation
        window = (*op.window[:axis], Slide(count, slide.stride, slide.dilation), *op.window[axis + 1 :])
        pixels = narrow(padded, 1 + axis, first * slide.dilation, length)
        halves.append(Conv(window, op.groups)(pixels, narrow(filters, axis, first, count)))
    post_ops.apply_apart(planner, call, halves[0] + halves[1])


@takes_post_ops
def lower_tap_by_tap(planner: CpuPlanner, op: Conv, call: Call) -> None:
    """An atrous window lies mostly in the padding. Each tap is then a GEMM on only the pixels that it meets."""
    call.require(FLOAT32)
    (x, filters), (output,) = call.inputs, call.outputs
    dilations = [slide.dilation for slide in op.window]
    if op.groups != 1 or any(slide.stride != 1 for slide in op.window) or max(dilations) == 1 or not filters.data:
        raise Declined("not dilated, constant weights, with stride 1 and one group")
    *taps, channels, columns = filters.data.shape
    format_ = float_weights.fastest_format(planner.precision, channels, columns)

    def cycles(by_tap: bool, shape: tuple[int, ...]) -> float:
        layer = cost_model.Layer(shape, tuple(taps), channels)
        if by_tap:
            return cost_model.tap_by_tap(layer, op.window, format_)
        if taps != [3, 3]:
            return cost_model.im2col(layer, format_) / _TOOM_COOK_GAIN
        return min(cost_model.dilated_winograd(layer, dilations, size, format_) for size in (1, 2, 4))

    if not cost_model.cheapest((False, True), cycles, output.shape):
        raise Declined("too few of its taps meet padding")
    axes = [_reaches(*each) for each in zip(op.window, x.shape[1:], output.shape[1:], strict=False)]
    terms = [_term(x, filters, output, reaches) for reaches in itertools.product(*axes)]
    if not terms:
        raise Declined("no tap meets the image")
    post_ops.apply_apart(planner, call, summed(terms))


@takes_post_ops
def lower_few_filters(planner: CpuPlanner, op: Conv, call: Call) -> None:
    """A few filters leave a vector mostly empty. So each tap of the first axes gets columns of its own.

    Their products are transposed into planes, and added with the taps' shifts.
    """
    call.require(FLOAT32)
    (x, filters), (output,) = call.inputs, call.outputs
    if op.groups != 1 or not filters.data or any(slide.stride != 1 for slide in op.window):
        raise Declined("not constant weights, with stride 1 and one group")
    *taps, channels, columns = filters.data.shape

    def cycles(axes: int, shape: tuple[int, ...]) -> float:
        return cost_model.taps_as_columns(cost_model.Layer(shape, tuple(taps), channels), axes)

    if columns > cost_model.FEW_FILTERS or not (
        axes := cost_model.cheapest(range(len(taps) + 1), cycles, output.shape)
    ):
        raise Declined("the direct algorithm costs less")
    spread = reshape(moveaxis(flatten(filters, 0, axes - 1), 0, -2), (*taps[axes:], channels, -1))
    products = Conv(op.window[axes:])(flatten(x, 0, axes), spread) if op.window[axes:] else x @ spread
    planes = moveaxis(reshape(products, (*x.shape[: 1 + axes], *output.shape[1 + axes : -1], spread.shape[-1])), -1, 1)
    widths = [(slide.before, slide.after) if axis < axes else (0, 0) for axis, slide in enumerate(op.window)]
    planes = pad_constant(planes, [(0, 0), (0, 0), *widths])
    terms = []
    for number, tap in enumerate(itertools.product(*map(range, taps[:axes]))):
        term = narrow(planes, 1, number * columns, columns)
        for axis, index in enumerate(tap):
            term = narrow(term, 2 + axis, index * op.window[axis].dilation, output.shape[1 + axis])
        terms.append(term)
    post_ops.apply_apart(planner, call, moveaxis(summed(terms), 1, -1))


def summed(terms: list[Value]) -> Value:
    """In order, and by as few steps as will hold them."""
    first, rest = terms[:_MOST_TERMS], terms[_MOST_TERMS:]
    if len(first) == 1:
        return first[0]
    add = Elementwise(formulas.add, FLOAT32)
    links = (Link(add, (len(first) + index - 2 if index > 1 else 0, index)) for index in range(1, len(first)))
    return summed([Fused(None, 0, tuple(links))(*first), *rest])


def _reaches(slide: Slide, length: Dim, positions: Dim) -> list[_Reach]:
    reaches = []
    for tap in range(slide.taps):
        shift = tap * slide.dilation - slide.before
        first = -shift if less(shift, 0) else 0
        end = length - shift if less(length - shift, positions) else positions
        if less(first, end):
            reaches.append(_Reach(tap, first, end - first, first + shift))
    return reaches


def _term(x: Value, filters: Value, output: Value, reaches: tuple[_Reach, ...]) -> Value:
    for axis, reach in enumerate(reaches):
        x = narrow(x, 1 + axis, reach.pixel, reach.length)
        filters = narrow(filters, axis, reach.tap, 1)
    product = reshape(flatten(x, 0, -2) @ flatten(filters, 0, -2), (*x.shape[:-1], output.shape[-1]))
    widths = [(r.first, length - r.first - r.length) for r, length in zip(reaches, output.shape[1:], strict=False)]
    return pad_constant(product, [(0, 0), *widths, (0, 0)])
