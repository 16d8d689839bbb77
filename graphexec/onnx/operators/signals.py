"""Fourier transforms, and what goes with them. A last axis of 2 holds complex numbers."""

from __future__ import annotations

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, Array, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import operator
from graphexec.ops.fourier import Fourier
from graphexec.ops.movement import concatenate, pad_axis
from graphexec.ops.operands import axis_of
from graphexec.ops.views import flip, moveaxis, narrow, reshape

# The first and last bins of a real signal are real. Exporters spell atan2 so that a negative real number has the phase
# -pi, where the trained model saw +pi. A turn far below float32's rounding puts it on the side that the model expects.
_OFF_THE_CUT = -1e-14


def _fitted(signals: Value, length: Dim) -> Value:
    """Cut short, or padded with zeros."""
    kept = size.minimum(length, signals.shape[1])
    return pad_axis(narrow(signals, 1, 0, kept), 1, 0, length - kept)


def _both_sides(spectra: Value, length: Dim) -> Value:
    """The spectrum of a real signal, from its first half."""
    half = _fitted(spectra, length // 2 + 1)
    mirrored = flip(narrow(half, 1, 1, (length - 1) // 2), 1)
    return concatenate([half, mirrored * np.array([1, -1], half.dtype)[: size.sample(half.shape[2])]], 1)


@operator("DFT")
def dft(
    x: Value, length: Dim | None = None, axis: int | None = None, *, inverse: int = 0, onesided: int = 0, opset: int
) -> Value:
    along = axis_of((1 if opset < 20 else -2) if axis is None else axis, x.ndim)
    if along == x.ndim - 1:
        raise ShapeError("the last axis holds the parts of a number, so it cannot be transformed")
    *others, samples, parts = (turned := moveaxis(widen_float(x), along, -2)).shape
    signals = reshape(turned, (size.product(others), samples, size.specialise(parts)))
    gives_reals = inverse and onesided
    if length is None:
        length = 2 * (samples - 1) if gives_reals else samples
    if size.less(length, 1):
        raise ShapeError(f"cannot transform {length} samples")
    bins = length // 2 + 1 if onesided and not inverse else length
    signals = _both_sides(signals, length) if gives_reals else _fitted(signals, length)
    y = reshape(Fourier(length, 1, bins, bool(inverse))(signals), (*others, bins, 2))
    return moveaxis(y[..., :1] if gives_reals else y, -2, along).astype(x.dtype)


@operator("STFT")
def stft(x: Value, step: int, window: Value | None = None, length: int | None = None, *, onesided: int = 1) -> Value:
    signals = reshape(widen_float(x), (*x.shape[:2], size.specialise(x.shape[2]) if x.ndim > 2 else 1))
    taps = length or (signals.shape[1] if window is None else size.specialise(window.size))
    windows = [] if window is None else [reshape(window, window.size).astype(signals.dtype)]
    transform = Fourier(taps, step, taps // 2 + 1 if onesided else taps, phase=_OFF_THE_CUT)
    return transform(signals, *windows).astype(x.dtype)


@operator("MelWeightMatrix", on_host=True)
def mel_weight_matrix(
    count: Array, dft_length: Array, rate: Array, lowest: Array, highest: Array, *, output_datatype: int = 1
) -> Array:
    low, high = (2595 * np.log10(1 + hertz.item() / 700) for hertz in (lowest, highest))
    mels = np.linspace(low, high, count.item() + 2, endpoint=False)
    edges = ((dft_length.item() + 1) * 700 * (10 ** (mels / 2595) - 1) // rate.item()).astype(INT64)
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(dft_length.item() // 2 + 1)[:, None]
    slopes = np.minimum((bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1))
    return np.where(bins == peak, 1, slopes.clip(0)).astype(dtype_of(output_datatype))
