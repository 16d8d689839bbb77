"""Convolution run backwards: its transpose, and the gradient of its weights. Images are NHWC."""

import itertools
import math
from collections.abc import Sequence

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Shape
from graphexec.ops.matmul import matmul
from graphexec.ops.movement import Interleave, concatenate, pad_constant
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.views import (
    Walk,
    broadcast_to,
    expand_dims,
    flip,
    moveaxis,
    narrow,
    reshape,
    transpose,
    view,
)
from graphexec.ops.windows import Conv, Slide, Window, output_space

_FEWEST_FILTERS_APART = 16  # with fewer, taps of zero cost less than convolutions too narrow to fill a vector
_MOST_PHASES_APART = 16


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
    filters, channels = weights.shape[-2:]
    end = 2 * len(window)
    weights = reshape(pad_constant(weights, [*widths, (0, 0), (0, 0)]), (*split, filters, groups, channels // groups))
    return transpose(flip(weights, range(0, end, 2)), [*range(0, end, 2), end + 2, end + 1, *range(1, end, 2), end])


def _convolve(x: Value, weights: Value, bias: Value | None, window: Window) -> Value:
    """The phases that `weights` has, as (batch, position, phase, position, phase, ..., groups, filters / groups)."""
    rank = len(window)
    columns = weights.shape[len(window) + 1 :]
    groups = size.specialise(columns[0])
    width = size.product(columns)
    result = Conv(window, groups)(x, reshape(weights, (*weights.shape[: rank + 1], width)))
    if bias is not None:  # added here, it is a post-op of the convolution
        result = result + reshape(broadcast_to(reshape(bias, (groups, *[1] * rank, columns[-1])), columns), width)
    interleaved = [axis for index in range(rank) for axis in (1 + index, rank + 2 + index)]
    return transpose(reshape(result, (*result.shape[:-1], *columns)), [0, *interleaved, rank + 1, -1])


def _phase(
    x: Value, weights: Value, window: Window, groups: int, bias: Value | None, space: Shape, pixel: Sequence[int]
) -> Value:
    """The pixels of `conv_transpose` that are whole strides from `pixel`."""
    firsts, slides, lengths = [], [], []
    for slide, start, length in zip(window, pixel, space, strict=True):
        firsts.append(size.specialise((start + slide.before) % slide.stride))
        count = len(range(firsts[-1], slide.taps, slide.stride))
        slides.append(Slide(count, 1, slide.dilation, (start + slide.before) // slide.stride))
        lengths.append(size.ceil_div(length - start, slide.stride))
    if not all(slide.taps for slide in slides):
        nothing = x.graph.constant(0, x.dtype) if bias is None else bias
        return broadcast_to(nothing, (x.shape[0], *lengths, weights.shape[-2] * groups))
    walks = [Walk(axis, slides[axis].taps, slide.stride) for axis, slide in enumerate(window)]
    walks += [Walk(axis, weights.shape[axis]) for axis in range(len(window), weights.ndim)]
    return conv_transpose(x, view(weights, walks, (*firsts, 0, 0)), tuple(slides), groups, bias, tuple(lengths))


def conv_transpose(
    x: Value, weights: Value, window: Window, groups: int = 1, bias: Value | None = None, space: Shape | None = None
) -> Value:
    """The adjoint of `Conv(window, groups)` with the same weights, which are (*taps, filters / groups, channels).

    A slide's padding crops the result, and extends it if negative; `space`, the result's, overrides `after`.

    Output pixels a stride apart meet the same taps. So each of those phases is an ordinary convolution with a share
    of the taps. They are convolved apart, or as one convolution with more filters, and then interleaved.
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

    if weights.shape[-2:] == (1, groups) and groups > 1 and any(slide.stride > 1 for slide in window):
        offsets = broadcast_to(x.graph.constant(0, x.dtype), (groups,)) if bias is None else bias
        return DepthwiseTranspose(window, space)(x, weights, offsets)
    return _by_phases(x, weights, window, groups, bias, space)


class DepthwiseTranspose(Op):
    """`conv_transpose` with a group for each channel, where interleaving phases would cost more than computing them."""

    window: Window
    space: Shape

    def infer(self, x: Value, weights: Value, bias: Value) -> TensorType:
        return TensorType(require_one_dtype("conv_transpose", x, weights, bias), (x.shape[0], *self.space, x.shape[-1]))

    def expand(self, x: Value, weights: Value, bias: Value) -> Value:
        return _by_phases(x, weights, self.window, size.specialise(x.shape[-1]), bias, self.space)


def _by_phases(x: Value, weights: Value, window: Window, groups: int, bias: Value | None, space: Shape) -> Value:
    for axis, slide in enumerate(window):
        if slide.stride > 1 and slide.dilation > 1:
            weights = _undilated(weights, axis, slide)
            window = (*window[:axis], slide._replace(taps=slide.extent, dilation=1), *window[axis + 1 :])
    filters = weights.shape[-2] * groups
    steps = [slide.stride for slide in window]
    # Together, phases would multiply by taps of zero, or compute a border that is then cropped.
    is_wasteful = any(s.taps % s.stride or (len(window) > 1 and s.taps > s.stride > 1) for s in window)
    if is_wasteful and size.sample(filters) >= _FEWEST_FILTERS_APART and math.prod(steps) <= _MOST_PHASES_APART:
        pixels = itertools.product(*map(range, steps))
        return Interleave((1, *steps, 1))(*(_phase(x, weights, window, groups, bias, space, pixel) for pixel in pixels))
    return _phases_together(x, weights, window, groups, bias, space)


def _phases_together(x: Value, weights: Value, window: Window, groups: int, bias: Value | None, space: Shape) -> Value:
    rank = len(window)
    filters = weights.shape[-2] * groups
    slides, starts = [], []
    for slide, length, wanted in zip(window, x.shape[1:], space, strict=False):
        phase = Slide(math.ceil(slide.taps / slide.stride), 1, slide.dilation)
        before = size.maximum(phase.extent - 1 - slide.before // slide.stride, 0)
        after = size.maximum(size.ceil_div(slide.before + wanted, slide.stride) - length, 0)
        slides.append(phase._replace(before=before, after=after))
        starts.append(slide.before - (phase.extent - 1 - before) * slide.stride)
    result = _convolve(x, _by_phase(weights, window, groups), bias, tuple(slides))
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
        pixels = size.product(gradient.shape[:-1])
        count = size.product(window)
        groups = self.groups
        rows = transpose(reshape(patches(x, self.window), (pixels, count, groups, depth)), (2, 1, 3, 0))
        columns = moveaxis(reshape(gradient, (pixels, groups, filters // groups)), 1, 0)
        return reshape(moveaxis(matmul(reshape(rows, (groups, count * depth, pixels)), columns), 0, 1), shape)
