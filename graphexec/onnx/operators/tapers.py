"""The windows that taper a frame before its Fourier transform. Each is a sum of cosines."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64
from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import Dim
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import operator
from graphexec.ops.formulas import cos
from graphexec.ops.movement import iota


def _cosine_sum(graph: Graph, length: Dim, amplitudes: Sequence[float], periodic: int, datatype: int) -> Value:
    period = length if periodic else length - 1
    angles = iota(graph, size.maximum(length, 0)).astype(FLOAT64) * math.tau / period
    first, *others = (amplitude * cos(harmonic * angles) for harmonic, amplitude in enumerate(amplitudes))
    return sum(others, first).astype(dtype_of(datatype))


@operator("HannWindow")
def hann_window(length: Dim, *, periodic: int = 1, output_datatype: int = 1, graph: Graph) -> Value:
    return _cosine_sum(graph, length, (0.5, -0.5), periodic, output_datatype)


@operator("HammingWindow")
def hamming_window(
    length: Dim,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    periodic: int = 1,
    output_datatype: int = 1,
    graph: Graph,
    opset: int,
) -> Value:
    amplitudes = (alpha, -beta) if opset >= 29 else (25 / 46, -21 / 46)
    return _cosine_sum(graph, length, amplitudes, periodic, output_datatype)


@operator("BlackmanWindow")
def blackman_window(length: Dim, *, periodic: int = 1, output_datatype: int = 1, graph: Graph) -> Value:
    return _cosine_sum(graph, length, (0.42, -0.5, 0.08), periodic, output_datatype)
