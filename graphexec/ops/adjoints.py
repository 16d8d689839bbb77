"""Convolution and pooling run backwards: transposed convolution, and what their gradients are made of.

Everything is channels-last, as in `windows`.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, TensorType, is_narrow_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Shape
from graphexec.ops import reductions
from graphexec.ops.formulas import where
from graphexec.ops.matmul import matmul
from graphexec.ops.movement import concatenate, full_like, iota, pad_constant
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.resample import blend
from graphexec.ops.scatter import scatter
from graphexec.ops.views import Walk, broadcast_to, expand_dims, moveaxis, narrow, reshape, transpose, view
from graphexec.ops.windows import Conv, Pool, Slide, Window, output_space, taps


def _pad_end(x: Value, axis: int, count: int) -> Value:
    return pad_constant(x, [(0, count if a == axis else 0) for a in range(x.ndim)])


def _undilated(weights: Value, axis: int, slide: Slide) -> Value:
    """The same filter with its gaps spelt out as zeros."""
    spread = _pad_end(expand_dims(weights, axis + 1), axis + 1, slide.dilation - 1)
    shape = (*weights.shape[:axis], slide.taps * slide.dilation, *weights.shape[axis + 1 :])
    return narrow(reshape(spread, shape), axis, 0, slide.extent)


def _phase_filters(weights: Value, window: Window, groups: int) -> Value:
    """Weights for `Conv`, whose filters are ordered (group, *phase, filter in the group)."""
    counts = [-(-slide.taps // slide.stride) for slide in window]
    widths = [(0, count * slide.stride - slide.taps) for count, slide in zip(counts, window, strict=True)]
    split = [n for count, slide in zip(counts, window, strict=True) for n in (count, slide.stride)]
    (filters, channels), end = weights.shape[-2:], 2 * len(window)
    weights = reshape(pad_constant(weights, [*widths, (0, 0), (0, 0)]), (*split, filters, groups, channels // groups))
    for axis, count in enumerate(counts):
        weights = narrow(weights, 2 * axis, count - 1, count, -1)
    weights = transpose(weights, [*range(0, end, 2), end + 2, end + 1, *range(1, end, 2), end])
    return reshape(weights, (*counts, channels // groups, groups * math.prod(split[1::2]) * filters))


def conv_transpose(
    x: Value, weights: Value, window: Window, groups: int = 1, bias: Value | None = None, space: Shape | None = None
) -> Value:
    """The adjoint of `Conv(window, groups)` with the same weights, which are (*taps, filters / groups, channels).

    A slide's padding crops the result, and extends it if negative; `space`, the result's, overrides `after`.

    Output pixels a stride apart meet the same taps. So each of those phases is an ordinary convolution with a share
    of the taps, all of them together are one with more filters, and a view interleaves the phases.
    """
    rank = len(window)
    if groups < 1 or any(min(slide[:3]) < 1 for slide in window):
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

    dense, slides, starts = [], [], []
    for axis, slide in enumerate(window):
        if slide.stride > 1 and slide.dilation > 1:
            weights, slide = _undilated(weights, axis, slide), slide._replace(taps=slide.extent, dilation=1)
        phase = Slide(-(-slide.taps // slide.stride), 1, slide.dilation)
        before = size.maximum(phase.extent - 1 - slide.before // slide.stride, 0)
        after = size.maximum(size.ceil_div(slide.before + space[axis], slide.stride) - lengths[axis], 0)
        dense.append(slide)
        slides.append(phase._replace(before=before, after=after))
        starts.append(slide.before - (phase.extent - 1 - before) * slide.stride)

    strides, filters = [slide.stride for slide in window], weights.shape[-2]
    phases = Conv(tuple(slides), groups)(x, _phase_filters(weights, tuple(dense), groups))
    if bias is not None:  # added here, it is a post-op of the convolution
        tiled = broadcast_to(reshape(bias, (groups, 1, filters)), (groups, math.prod(strides), filters))
        phases = phases + reshape(tiled, phases.shape[-1])
    batch, *coarse, _ = phases.shape
    interleaved = [axis for index in range(rank) for axis in (1 + index, rank + 2 + index)]
    result = transpose(reshape(phases, (batch, *coarse, groups, *strides, filters)), [0, *interleaved, rank + 1, -1])
    result = reshape(
        result, (batch, *(n * stride for n, stride in zip(coarse, strides, strict=True)), groups * filters)
    )
    for axis, (start, length) in enumerate(zip(starts, space, strict=True), 1):
        result = narrow(result, axis, start, length)
    return result


def patches(x: Value, window: Window) -> Value:
    """(batch, *positions, taps, channels): the pixels that each window meets, with zeros for padding."""
    space = output_space("patches", window, x)
    padded = pad_constant(x, [(0, 0), *((slide.before, slide.after) for slide in window), (0, 0)])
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
        x = x.astype(FLOAT32) if is_narrow_float(x.dtype) else x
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
    zeros = broadcast_to(
        values.graph.constant(0, values.dtype), (values.shape[0], size.product(space), values.shape[-1])
    )
    result = scatter(zeros, 1, _flat_space(indices), _flat_space(values), "add")
    return reshape(result, (values.shape[0], *space, values.shape[-1]))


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
    if any(size.equal(length, 0) for length in gradient.shape[1:-1]):
        return full_like(x, 0)
    if kind == "max":
        return MaxPoolGradient(window)(x, gradient)
    tables = {}
    for axis, slide in enumerate(window, 1):
        length = x.shape[axis]
        padded = expand_dims(iota(x.graph, length), 1) + slide.before
        windows = padded // slide.stride - np.arange(-(-slide.extent // slide.stride))  # those that may hold a pixel
        offsets = padded - windows * slide.stride
        holds = (offsets < slide.extent) & (offsets % slide.dilation == 0)
        share = (holds & (windows >= 0) & (windows < gradient.shape[axis])).astype(FLOAT64)
        if kind == "mean":
            pixels = expand_dims(windows, 2) * slide.stride - slide.before + np.arange(0, slide.extent, slide.dilation)
            share = where(share > 0, 1 / reductions.sum(((pixels >= 0) & (pixels < length)).astype(FLOAT64), 2), 0)
        tables[axis] = windows, share
    return blend(gradient, tables)
