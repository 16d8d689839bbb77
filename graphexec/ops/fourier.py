"""Fourier transforms. A last axis of 2 holds complex numbers, and one of 1 real ones."""

import cmath

import numpy as np

from graphexec.errors import DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, FLOAT64, Array, TensorType
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim
from graphexec.ops.formulas import cos, equal, rint, sin, where
from graphexec.ops.movement import concatenate
from graphexec.ops.resample import counting
from graphexec.ops.views import expand_dims


class Fourier(Op):
    """The first `bins` of the spectrum of each frame, turned by `phase`. Any window multiplies the frames first.

    It takes (signals, samples, 1 or 2), and gives (signals, frames, bins, 2).
    """

    length: Dim
    hop: int
    bins: Dim
    is_inverse: bool = False
    phase: float = 0

    def infer(self, x: Value, *window: Value) -> TensorType:
        signals, samples, parts = x.shape
        if x.dtype not in (FLOAT32, FLOAT64):
            raise DTypeError(f"a Fourier transform takes floats, got {x.dtype}")
        if parts not in (1, 2):
            raise ShapeError(f"expected a last axis of 1 for real numbers or 2 for complex ones, got {parts}")
        if self.hop < 1 or size.less(self.length, 1) or size.less(samples, self.length):
            raise ShapeError(f"cannot cut {samples} samples into frames of {self.length}, {self.hop} apart")
        if window and not size.same_shape(window[0].shape, (self.length,)):
            raise ShapeError(f"a window of shape {window[0].shape} does not fit frames of {self.length}")
        return TensorType(x.dtype, (signals, (samples - self.length) // self.hop + 1, self.bins, 2))

    def reference(self, x: Array, *window: Array) -> Array:
        length, bins = size.sample(self.length), size.sample(self.bins)
        is_real = x.shape[-1] == 1
        signals = np.ascontiguousarray(x, FLOAT64).view(FLOAT64 if is_real else np.complex128)[..., 0]
        frames = np.lib.stride_tricks.sliding_window_view(signals, length, 1)[:, :: self.hop]
        frames = frames * window[0] if window else frames
        if self.is_inverse:
            spectra = np.fft.ifft(frames)
        else:
            spectra = np.fft.rfft(frames) if is_real and bins <= length // 2 + 1 else np.fft.fft(frames)
        return (spectra[..., :bins, None] * cmath.rect(1, self.phase)).view(FLOAT64).astype(x.dtype)


def roots_of_unity(graph: Graph, length: Dim) -> Value:
    """exp(-2 pi i k / length) for each k, as pairs of float64. The quarter turns are exact."""
    steps = expand_dims(counting(graph, length), 1)
    angles = steps.astype(FLOAT64) / length * (-2 * np.pi)
    roots = concatenate([cos(angles), sin(angles)], 1)
    return where(equal(4 * steps % length, 0), rint(roots), roots)
