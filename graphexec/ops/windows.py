"""Convolution and pooling. The ops are NHWC, (batch, *space, channels), which is how kernels want them."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import Array, TensorType, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, Shape
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.reductions import identity


class Slide(NamedTuple):
    """How a window moves along one spatial axis. Dilation counts from 1."""

    taps: int
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def spacing(self) -> tuple[int, int, int]:
        """All but the padding."""
        return self.taps, self.stride, self.dilation

    def positions(self, length: Dim) -> Dim:
        return (length + self.before + self.after - self.extent) // self.stride + 1


Window = tuple[Slide, ...]
_LONGEST_SLIDE = 2**20  # so that its products with strides fit in 64 bits


def output_space(name: str, window: Window, x: Value) -> Shape:
    if x.ndim != len(window) + 2:
        raise ShapeError(f"{name}: a window of {len(window)} axes needs an input of {len(window) + 2}, got {x.ndim}")
    for slide in window:
        is_vast = max(slide.extent, *map(size.sample, slide)) > _LONGEST_SLIDE
        if is_vast or min(slide.spacing) < 1 or size.less(slide.before, 0) or size.less(slide.after, 0):
            raise ArgumentError(f"{name}: {slide} is out of range")
    space = tuple(slide.positions(length) for slide, length in zip(window, x.shape[1:], strict=False))
    if any(size.less(length, 0) for length in space):
        raise ShapeError(f"{name}: a window of {tuple(s.extent for s in window)} does not fit in {x.shape[1:-1]}")
    return space


def taps(window: Window, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each tap of the window, with the pixels that it meets."""
    widths = [(size.sample(slide.before), size.sample(slide.after)) for slide in window]
    padded = np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=fill)
    counts = [size.sample(slide.positions(length)) for slide, length in zip(window, x.shape[1:], strict=False)]
    for tap in itertools.product(*(range(slide.taps) for slide in window)):
        starts = [index * slide.dilation for index, slide in zip(tap, window, strict=True)]
        picks = (slice(a, a + n * s.stride, s.stride) for a, n, s in zip(starts, counts, window, strict=True))
        yield tap, padded[(slice(None), *picks)]


class Conv(Op):
    """Cross-correlation with weights of shape (*taps, channels / groups, filters), padded with zeros."""

    window: Window
    groups: int = 1
    takes_post_ops = True

    def infer(self, x: Value, weights: Value) -> TensorType:
        space = output_space("convolution", self.window, x)
        if not size.same_shape(weights.shape[:-2], tuple(slide.taps for slide in self.window)):
            raise ShapeError(f"convolution: the window does not match the weights' {weights.shape[:-2]}")
        depth, filters = weights.shape[-2:]
        if self.groups < 1 or not size.same_shape((x.shape[-1], filters % self.groups), (depth * self.groups, 0)):
            raise ShapeError(
                f"convolution: {filters} filters of {depth} channels in {self.groups} groups"
                f" do not fit an input of {x.shape[-1]} channels"
            )
        return TensorType(require_one_dtype("convolution", x, weights), (x.shape[0], *space, filters))

    def reference(self, x: Array, weights: Array) -> Array:
        wide = widen_float(x)
        depth, filters = weights.shape[-2:]
        total = np.zeros((), wide.dtype)
        for tap, pixels in taps(self.window, wide, 0):
            rows = pixels.reshape(math.prod(pixels.shape[:-1]), self.groups, depth).swapaxes(0, 1)
            columns = widen_float(weights[tap]).reshape(depth, self.groups, filters // self.groups).swapaxes(0, 1)
            total = total + (rows @ columns).swapaxes(0, 1).reshape(*pixels.shape[:-1], filters)
        return total.astype(x.dtype, copy=False)


class Pool(Op):
    """The largest, the sum or the mean of the pixels in each window. Padding takes no part, nor is it counted."""

    kind: Literal["max", "sum", "mean"]
    window: Window
    takes_post_ops = True

    def infer(self, x: Value) -> TensorType:
        return TensorType(x.dtype, (x.shape[0], *output_space("pooling", self.window, x), x.shape[-1]))

    def reference(self, x: Array) -> Array:
        wide = widen_float(x)
        combine = np.maximum if self.kind == "max" else np.add
        result = combine.reduce([pixels for _, pixels in taps(self.window, wide, identity(self.kind, wide.dtype))])
        if self.kind == "mean":
            result = result / sum(pixels for _, pixels in taps(self.window, np.ones_like(wide[:1, ..., :1]), 0))
        return np.asarray(result, x.dtype)
