"""Fourier transforms, and what goes with them. A last axis of 2 holds complex numbers."""

from __future__ import annotations

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, Array, widen_float
from graphexec.ir.graph import Value
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import operator
from graphexec.ops.views import reshape
from graphexec.ops.windows import Conv, Slide

# The first and last bins of a real signal are real. Exporters spell atan2 so that a negative real number has the phase
# -pi, where the trained model saw +pi. A turn far below float32's rounding puts it on the side that the model expects.
_OFF_THE_CUT = 1 - 1e-14j


@operator("DFT", on_host=True)
def dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0, opset: int
) -> Array:
    along = ((1 if opset < 20 else -2) if axis is None else np.asarray(axis).item()) % x.ndim
    parts = x.astype(np.float64)
    signal = parts[..., 0] if x.shape[-1] == 1 else parts[..., 0] + 1j * parts[..., 1]
    count = None if length is None else length.item()
    if inverse and onesided:
        return np.fft.irfft(signal, count, along)[..., None].astype(x.dtype)
    result = (np.fft.ifft if inverse else np.fft.fft)(signal, count, along)
    result = result.take(range(result.shape[along] // 2 + 1), along) if onesided else result
    return np.stack([result.real, result.imag], -1).astype(x.dtype)


@operator("STFT")
def stft(x: Value, step: int, window: Value | None = None, length: int | None = None, *, onesided: int = 1) -> Value:
    """A convolution with the transform's matrix."""
    signal = reshape(widen_float(x), (*x.shape[:2], x.shape[2] if x.ndim > 2 else 1))
    taps = length or size.specialise(signal.shape[1] if window is None else window.size)
    if size.less(signal.shape[1], taps):
        raise ShapeError(f"a frame of {taps} does not fit in a signal of shape {x.shape}")
    bins = taps // 2 + 1 if onesided else taps
    turns = np.outer(np.arange(taps), np.arange(bins)) % taps / taps
    waves = (
        np.exp(-2j * np.pi * turns).round(15)[:, None]
        * _OFF_THE_CUT
        * np.array([[1], [1j]])[: size.specialise(signal.shape[2])]
    )
    weights = x.graph.constant(waves.view(np.float64), signal.dtype)
    weights = weights if window is None else weights * reshape(widen_float(window), (taps, 1, 1))
    frames = Conv((Slide(taps, step),))(signal, weights)
    return reshape(frames, (*frames.shape[:2], bins, 2)).astype(x.dtype)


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
