"""Convolution and pooling run backwards: transposed convolution, and what their gradients are made of.

Everything is channels-last, as in `windows`.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64, INT64, Array, TensorType, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, Shape
from graphexec.ops import reductions
from graphexec.ops.formulas import where
from graphexec.ops.matmul import matmul
from graphexec.ops.movement import Interleave, concatenate, full_like, iota, pad_constant
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.resample import blend
from graphexec.ops.scatter import scatter
from graphexec.ops.views import (
    Walk,
    broadcast_to,
    expand_dims,
    flip,
    moveaxis,
    narrow,
    reshape,
    select,
    transpose,
    view,
)
from graphexec.ops.windows import Conv, Pool, Slide, Window, output_space, taps

_FEWEST_FILTERS_APART = 16  # with fewer, taps of zero cost less than convolutions too narrow to fill a vector


def _undilated(weights: Value, axis: int, slide: Slide) -> Value:
    """The same filter with its gaps spelt out as zeros."""
    widths = [(0, slide.dilation - 1 if a == axis + 1 else 0) for a in range(weights.ndim + 1)]
    shape = (*weights.shape[:axis], slide.taps * slide.dilation, *weights.shape[axis + 1 :])
    return narrow(reshape(pad_constant(expand_dims(weights, axis + 1), widths), shape), axis, 0, slide.extent)


def _by_phase(weights: Value, window: Window, groups: int) -> Value:
    """Weights as (*taps, channels / groups, groups, *phases, filters / groups). A short share starts with a zero."""
    counts = [math.ceil(slide.taps / slide.stride) for slide in window]
    widths = [(0, count * slide.stride - slide.taps) for count, slide in zip(counts, window, strict=True)]
    split = [n for count, slide in zip(counts, window, strict=True) for n in (count, slide.stride)]
    (filters, channels), end = weights.shape[-2:], 2 * len(window)
    weights = reshape(pad_constant(weights, [*widths, (0, 0), (0, 0)]), (*split, filters, groups, channels // groups))
    return transpose(flip(weights, range(0, end, 2)), [*range(0, end, 2), end + 2, end + 1, *range(1, end, 2), end])


def _convolve(x: Value, weights: Value, bias: Value | None, window: Window) -> Value:
    """The phases that `weights` has, as (batch, position, phase, position, phase, ..., groups, filters / groups)."""
    rank, (depth, *columns) = len(window), weights.shape[len(window) :]
    groups, width = size.specialise(columns[0]), size.product(columns)
    shape = (x.shape[0], *(slide.positions(n) for slide, n in zip(window, x.shape[1:], strict=False)))
    if size.equal(depth * groups, x.shape[-1]):
        op = Conv(window, groups)
    else:  # depthwise, and it stays so if each phase has its own copy of the channels
        copies = broadcast_to(expand_dims(x, -2), (*x.shape[:-1], size.product(columns[:-1]), x.shape[-1]))
        x, op = reshape(copies, (*x.shape[:-1], width)), Conv(window, size.specialise(width))
    if all(slide.taps for slide in window):
        result = op(x, reshape(weights, (*weights.shape[: rank + 1], width)))
    else:
        result = broadcast_to(x.graph.constant(0, x.dtype), (*shape, width))
    if bias is not None:  # added here, it is a post-op of the convolution
        result = result + reshape(broadcast_to(reshape(bias, (groups, *[1] * rank, columns[-1])), columns), width)
    interleaved = [axis for index in range(rank) for axis in (1 + index, rank + 2 + index)]
    return transpose(reshape(result, (*shape, *columns)), [0, *interleaved, rank + 1, -1])


def _convolve_apart(x: Value, weights: Value, bias: Value | None, window: Window, full: dict[int, int]) -> Value:
    """As `_convolve`. Along each axis in `full`, the phases after that many skip their zero tap."""
    if not full:
        return _convolve(x, weights, bias, window)
    *others, (axis, count) = full.items()
    slide, phases = window[axis], len(window) + 2 + axis
    short = narrow(narrow(weights, phases, count, weights.shape[phases] - count), axis, 1, slide.taps - 1)
    shorter = (*window[:axis], slide._replace(taps=slide.taps - 1, before=slide.before - 1), *window[axis + 1 :])
    parts = (narrow(weights, phases, 0, count), window), (short, shorter)
    return concatenate([_convolve_apart(x, part, bias, slides, dict(others)) for part, slides in parts], 2 + 2 * axis)


def _phase(phases: Value, pixel: Sequence[int], steps: Sequence[int], starts: Sequence[Dim], space: Shape) -> Value:
    """From `_convolve`'s result, the pixels that are whole steps from one after cropping to `starts` and `space`."""
    for axis, (first, step, start, length) in enumerate(zip(pixel, steps, starts, space, strict=True), 1):
        position, phase = (start + first) // step, (start + first) % step
        phases = narrow(select(phases, axis + 1, phase), axis, position, size.ceil_div(length - first, step))
    return reshape(phases, (*phases.shape[:-2], size.product(phases.shape[-2:])))


def conv_transpose(
    x: Value, weights: Value, window: Window, groups: int = 1, bias: Value | None = None, space: Shape | None = None
) -> Value:
    """The adjoint of `Conv(window, groups)` with the same weights, which are (*taps, filters / groups, channels).

    A slide's padding crops the result, and extends it if negative; `space`, the result's, overrides `after`.

    Output pixels a stride apart meet the same taps. So each of those phases is an ordinary convolution with a share
    of the taps, phases with equal shares are one convolution with more filters, and a view interleaves them.
    """
    rank = len(window)
    if groups < 1 or any(min(slide.spacing) < 1 for slide in window):
        raise ArgumentError(f"conv_transpose: {window} in {groups} groups is out of range")
    fits = x.ndim == weights.ndim == rank + 2 and size.equal(x.shape[-1] % groups, 0)
    if not fits or not size.same_shape(weights.shape, (*(s.taps for s in window), weights.shape[-2], x.shape[-1])):
        raise ShapeError(f"conv_transpose: weights of shape {weights.shape} do not fit shape {x.shape}, channels last")
    lengths = x.shape[1:-1]
    space = space or tuple(
        (n - 1) * s.stride + s.extent - s.before - s.after for n, s in zip(lengths, window, strict=True)
    )
    if any(size.less(length, 0) for length in space):
        raise ShapeError(f"conv_transpose: the padding leaves a result of size {space}")

    filters = weights.shape[-2] * groups
    if groups > 1 and weights.shape[-2:] == (1, groups):
        weights, groups = reshape(weights, (*weights.shape[:-2], filters, 1)), 1

    dense, slides, starts, full = [], [], [], {}
    for axis, slide in enumerate(window):
        if slide.stride > 1 and slide.dilation > 1:
            weights, slide = _undilated(weights, axis, slide), slide._replace(taps=slide.extent, dilation=1)
        if slide.taps % slide.stride and size.sample(weights.shape[-2]) >= _FEWEST_FILTERS_APART:
            full[axis] = slide.taps % slide.stride
        phase = Slide(math.ceil(slide.taps / slide.stride), 1, slide.dilation)
        before = size.maximum(phase.extent - 1 - slide.before // slide.stride, int(axis in full and phase.taps > 1))
        after = size.maximum(size.ceil_div(slide.before + space[axis], slide.stride) - lengths[axis], 0)
        dense.append(slide)
        slides.append(phase._replace(before=before, after=after))
        starts.append(slide.before - (phase.extent - 1 - before) * slide.stride)

    result = _convolve_apart(x, _by_phase(weights, tuple(dense), groups), bias, tuple(slides), full)
    if full:  # the phases lie in several tensors, and each is copied straight to its pixels
        steps = [slide.stride for slide in window]
        parts = (_phase(result, pixel, steps, starts, space) for pixel in itertools.product(*map(range, steps)))
        return Interleave((1, *steps, 1))(*parts)
    merged = (size.product(result.shape[axis : axis + 2]) for axis in range(1, 2 * rank, 2))
    result = reshape(result, (x.shape[0], *merged, filters))
    for axis, (start, length) in enumerate(zip(starts, space, strict=True), 1):
        result = narrow(result, axis, start, length)
    return result


def pad_for(window: Window, x: Value) -> Value:
    """Images with the window's padding spelt out as zeros."""
    return pad_constant(x, [(0, 0), *((slide.before, slide.after) for slide in window), (0, 0)])


def patches(x: Value, window: Window) -> Value:
    """(batch, *positions, taps, channels): the pixels that each window meets, with zeros for padding."""
    space = output_space("patches", window, x)
    padded = pad_for(window, x)
    walks = [Walk(axis, n, slide.stride) for axis, (n, slide) in enumerate(zip(space, window, strict=True), 1)]
    walks = [Walk(0, x.shape[0]), *walks, Walk(None, 1), Walk(x.ndim - 1, x.shape[-1])]
    corners = itertools.product(*(range(0, slide.extent, slide.dilation) for slide in window))
    return concatenate([view(padded, walks, (0, *corner, 0)) for corner in corners], -2)


@dataclass(frozen=True)
class ConvWeightGradient(Op):
    """The gradient of the weights of `Conv(window, groups)`, from its input and the gradient of its result."""

    window: Window
    groups: int = 1

    def infer(self, x: Value, gradient: Value) -> TensorType:
        if not size.same_shape(gradient.shape[:-1], (x.shape[0], *output_space("convolution", self.window, x))):
            raise ShapeError(f"convolution: a gradient of shape {gradient.shape} does not fit shape {x.shape}")
        shape = (*(slide.taps for slide in self.window), x.shape[-1] // self.groups, gradient.shape[-1])
        return TensorType(require_one_dtype("convolution", x, gradient), shape)

    def expand(self, x: Value, gradient: Value) -> Value:
        *window, depth, filters = shape = self.infer(x, gradient).shape
        pixels, count, groups = size.product(gradient.shape[:-1]), size.product(window), self.groups
        rows = transpose(reshape(patches(x, self.window), (pixels, count, groups, depth)), (2, 1, 3, 0))
        columns = moveaxis(reshape(gradient, (pixels, groups, filters // groups)), 1, 0)
        return reshape(moveaxis(matmul(reshape(rows, (groups, count * depth, pixels)), columns), 0, 1), shape)


@dataclass(frozen=True)
class MaxPoolIndices(Op):
    """For each result of a max `Pool`, the first pixel that gives it, counted through the flattened space.

    A window that lies wholly in the padding gives 0.
    """

    window: Window

    def infer(self, x: Value) -> TensorType:
        return TensorType(INT64, (x.shape[0], *output_space("pooling", self.window, x), x.shape[-1]))

    def reference(self, x: Array) -> Array:
        x = widen_float(x)
        numbers = np.arange(math.prod(x.shape[1:-1])).reshape(1, *x.shape[1:-1], 1)
        best, winner = np.zeros((), x.dtype), np.array(-1)
        for (_, pixels), (_, number) in zip(taps(self.window, x, 0), taps(self.window, numbers, -1), strict=True):
            wins = (number >= 0) & ((winner < 0) | (~(pixels <= best) & (best == best)))
            best, winner = np.where(wins, pixels, best), np.where(wins, number, winner)
        return np.where(winner < 0, 0, winner)


def _flat_space(x: Value) -> Value:
    return reshape(x, (x.shape[0], size.product(x.shape[1:-1]), x.shape[-1]))


def max_unpool(values: Value, indices: Value, space: Shape) -> Value:
    """Zeros, with each value added at the pixel that `MaxPoolIndices` gives."""
    batch, *_, channels = values.shape
    zeros = broadcast_to(values.graph.constant(0, values.dtype), (batch, size.product(space), channels))
    result = scatter(zeros, 1, _flat_space(indices), _flat_space(values), "add")
    return reshape(result, (batch, *space, channels))


@dataclass(frozen=True)
class MaxPoolGradient(Op):
    """The gradient of the input of a max `Pool`, from that input and the gradient of its result."""

    window: Window

    def infer(self, x: Value, gradient: Value) -> TensorType:
        if not size.same_shape(gradient.shape, MaxPoolIndices(self.window).infer(x).shape):
            raise ShapeError(f"pooling: a gradient of shape {gradient.shape} does not fit shape {x.shape}")
        return TensorType(require_one_dtype("pooling", x, gradient), x.shape)

    def expand(self, x: Value, gradient: Value) -> Value:
        has_pixels = Pool("sum", self.window)(full_like(x, 1)) > 0
        return max_unpool(where(has_pixels, gradient, 0), MaxPoolIndices(self.window)(x), x.shape[1:-1])


def pool_gradient(kind: Literal["max", "sum", "mean"], window: Window, x: Value, gradient: Value) -> Value:
    """The gradient of the input `x` of `Pool(kind, window)`, from that of its result."""
    if any(size.less(length, 1) for length in gradient.shape[1:-1]):
        return full_like(x, 0)
    if kind == "max":
        return MaxPoolGradient(window)(x, gradient)
    tables = {}
    for axis, slide in enumerate(window, 1):
        length = x.shape[axis]
        padded = expand_dims(iota(x.graph, length), 1) + slide.before
        # The windows that may hold each pixel.
        windows = padded // slide.stride - np.arange(math.ceil(slide.extent / slide.stride))
        offsets = padded - windows * slide.stride
        holds = (offsets < slide.extent) & (offsets % slide.dilation == 0)
        share = (holds & (windows >= 0) & (windows < gradient.shape[axis])).astype(FLOAT64)
        if kind == "mean":
            pixels = expand_dims(windows, 2) * slide.stride - slide.before + np.arange(0, slide.extent, slide.dilation)
            share = where(share > 0, share / reductions.sum((pixels >= 0) & (pixels < length), 2), 0)
        tables[axis] = windows, share
    return blend(gradient, tables)
