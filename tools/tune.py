"""Measures this CPU's row of graphexec/cpu/tuning.py, on one core: python -m tools.tune

Each figure comes from a layer in which it is a large share of the time, and is the one at which the cost model gives
that time. The row's other figures keep their values.
"""

import dataclasses
import time
from collections.abc import Callable
from unittest import mock

import numpy as np
from graphexec._kernels.gemm.pack_b import VECTOR_LANES

import graphexec as gx
from graphexec.cpu import cost_model, tuning
from graphexec.cpu.toom_cook import Scheme
from graphexec.cpu.weights.floats import Format
from graphexec.ir.dtypes import Array
from graphexec.ops.windows import Conv, Slide
from graphexec.plan.device import Precision

PLAIN = dataclasses.replace(tuning.CPU, float_pairs=1, int16_pairs=1)
PAIRED = dataclasses.replace(PLAIN, float_pairs=2, int16_pairs=2)


def noise(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def seconds(
    function: Callable[..., gx.Value], *arrays: Array, row: tuning.Tuning = PLAIN, precision: Precision = "float32"
) -> float:
    compiled = gx.jit(function, threads=1, precision=precision)
    with mock.patch.object(tuning, "CPU", row):
        compiled(*arrays)
    times, end = [], time.perf_counter() + 0.4
    while (start := time.perf_counter()) < end:
        compiled(*arrays)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def figure(name: str, cycles: float, estimate: Callable[[], float]) -> float:
    """The value of the figure at which `estimate`, which is linear in it, gives `cycles`."""
    estimates = []
    for value in (0, 1):
        with mock.patch.object(tuning, "CPU", dataclasses.replace(PLAIN, **{name: value})):
            estimates.append(estimate())
    return (cycles - estimates[0]) / (estimates[1] - estimates[0])


def convolution(choice: object, layer: cost_model.Layer, constant: bool = True) -> float:
    """The seconds that a layer takes when `choice` is made for it."""
    conv = Conv(tuple(Slide(taps, 1, 1, taps // 2, taps // 2) for taps in layer.taps))
    x, filters = noise(*layer.output[:-1], layer.channels), noise(*layer.taps, layer.channels, layer.filters)
    with mock.patch.object(cost_model, "cheapest", lambda *_: choice):
        if constant:
            return seconds(lambda x: conv(x, x.graph.constant(filters)), x)
        return seconds(conv, x, filters)


def measure() -> dict[str, float]:
    x, w, wide = noise(128, 768), noise(768, 1536), noise(4096, 16384)
    plain, plain_int16 = (seconds(lambda x: x @ w, x, precision=each) for each in ("float32", "fast"))
    cycle = plain / (len(x) * w.size / (2 * VECTOR_LANES))
    row = {
        "float_pairs": plain / seconds(lambda x: x @ w, x, row=PAIRED),
        "int16_pairs": plain_int16 / seconds(lambda x: x @ w, x, row=PAIRED, precision="fast"),
        "memory_bytes": wide.nbytes * cycle / seconds(lambda x: x @ wide, noise(1, len(wide))),
    }
    image, line = cost_model.Layer((1, 56, 56, 64), (3, 3), 64), cost_model.Layer((1, 4096, 32), (5,), 32)
    small, scheme = cost_model.Layer((1, 16, 16, 128), (3, 3), 128), Scheme(points=8, size=4, pieces=1)
    row["im2col"] = figure("im2col", convolution(1, image) / cycle, lambda: cost_model.im2col(image, Format()))
    winograd = convolution(4, image) / cycle
    row["tile_transform"] = figure("tile_transform", winograd, lambda: cost_model.winograd(image, 4, Format()))
    extra = (convolution(4, small, constant=False) - convolution(4, small)) / cycle
    with_weights = extra + cost_model.winograd(small, 4, Format())
    row["weight_transform"] = figure(
        "weight_transform", with_weights, lambda: cost_model.winograd(small, 4, Format(), transforms_weights=True)
    )
    toom = convolution(scheme, line) / cycle * cost_model.PRICE_OF_ROUNDING[scheme.points]
    row["toom_term"] = figure("toom_term", toom, lambda: cost_model.toom_cook(line, 1, scheme, Format()))
    return row


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:18}{value:7.2f}   the row for {tuning.CPU.family} has {getattr(tuning.CPU, name):.2f}")
