"""Pooling run backwards: its gradients, and the winners of max pooling. Images are NHWC."""

import math
from typing import Literal

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64, INT64, Array, TensorType, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Shape
from graphexec.ops import reductions
from graphexec.ops.formulas import where
from graphexec.ops.movement import full_like, iota
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.resample import blend
from graphexec.ops.scatter import scatter
from graphexec.ops.views import (
    broadcast_to,
    expand_dims,
    reshape,
)
from graphexec.ops.windows import Pool, Window, output_space, taps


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
        best = np.zeros((), x.dtype)
        winner = np.array(-1)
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
