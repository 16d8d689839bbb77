"""Devices that offer less than the one at hand."""

import re

import numpy as np
import pytest

import graphexec as gx
from graphexec.opencl.engine import TensorCores, engine_named
from graphexec.opencl.tiling import Problem, portable_tiling
from graphexec.ops.attention import Attention
from tests.kernels.harness import check, graph_of, normal, reference, whole_numbers

pytestmark = pytest.mark.usefixtures("on_opencl")


def test_small_work_groups(monkeypatch):
    engine = engine_named("opencl")
    monkeypatch.setattr(engine, "threads", 32)
    monkeypatch.setattr(engine, "tensor_cores", TensorCores.NONE)
    known, w = set(engine.kernels([])), normal(0, 24, 130) / 5

    def function(x):
        y = gx.softmax(Attention(0.2)(x, x, x) @ w)
        return y - gx.mean(y, 2, keepdims=True)

    check(function, normal(1, 1, 2, 70, 24), tolerance=4e-6)
    sizes = {re.search(r"define THREADS (\d+)", source.text)[1] for source in engine.kernels([]).keys() - known}
    assert sizes == {"32"}


def test_a_product_of_int64_fits_the_least_local_memory():
    tiling = portable_tiling(Problem(1, 4096, 64, 4096, units=8), threads=256, local_numbers=32768 // 8)
    assert 8 * tiling.step * (tiling.rows + 4 + tiling.columns) <= 32768


def test_without_float64_it_is_moved_on_the_device_and_computed_on_the_host(monkeypatch):
    monkeypatch.setattr(engine_named("opencl"), "has_doubles", False)
    x = whole_numbers(0, 8, 8).astype(float) + 2.0**-40

    def function(x):
        return gx.take(gx.concatenate([x.T, x * 3]), np.array([1, 9, 4]), 0) + 1

    actual = gx.compile(graph_of(function, [x]), "opencl").run({"x0": x})["y0"]
    np.testing.assert_array_equal(actual, reference(function, x))
