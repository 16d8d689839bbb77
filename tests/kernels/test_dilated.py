"""Dilated 3x3 convolution, as Winograd's algorithm on the images that its pixels regroup into, or tap by tap."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.cpu import cost_model
from tests.kernels.harness import check, implementations, normal, reference

WEIGHTS, BIAS = normal(1, 21, 19, 3, 3), normal(2, 21)


@pytest.fixture(autouse=True)
def prefer_winograd(monkeypatch):
    monkeypatch.setattr(cost_model, "im2col", lambda *_: 1e12)
    monkeypatch.setattr(cost_model, "tap_by_tap", lambda *_: 1e12)
    monkeypatch.setattr(cost_model, "winograd", lambda layer, size, *_: 1e12 * (size != 4))


@pytest.mark.parametrize(("dilation", "padding"), [(2, 2), ((1, 3), 0), ((4, 5), (7, 1))])
def test_with_post_ops(dilation, padding):
    def function(x):
        return gx.relu(gx.conv2d(x, WEIGHTS, BIAS, padding=padding, dilation=dilation))

    x = normal(0, 2, 19, 17, 22)
    x[1, 3, 8, 9] = np.inf
    assert any(name.startswith("winograd") for name in implementations(function, x))
    check(function, x, tolerance=4e-6)


def test_a_plan_serves_any_size():
    def function(x):
        return gx.conv2d(x, WEIGHTS, padding=3, dilation=3)

    graph = gx.Graph()
    graph.output("y", function(graph.input("x", ("batch", 19, "height", "width"), "float32")))
    model = gx.compile(graph)
    for x in normal(0, 1, 19, 12, 13), normal(0, 2, 19, 1, 8), normal(0, 0, 19, 5, 3):
        np.testing.assert_allclose(model.run({"x": x})["y"], reference(function, x), atol=2e-4)


@pytest.mark.parametrize(("dilation", "padding"), [(24, 24), (9, 9), ((5, 30), (9, 31))])
def test_taps_that_mostly_meet_padding(monkeypatch, dilation, padding):
    def function(x):
        return gx.relu(gx.conv2d(x, WEIGHTS, BIAS, padding=padding, dilation=dilation))

    monkeypatch.setattr(cost_model, "tap_by_tap", lambda *_: 0)
    graph = gx.Graph()
    graph.output("y", function(graph.input("x", ("batch", 19, "height", "width"), "float32")))
    model = gx.compile(graph)
    for x in normal(0, 1, 19, 14, 14), normal(0, 2, 19, 26, 8), normal(0, 1, 19, 3, 33):
        assert any(name.startswith("gemm") for name in implementations(function, x))
        np.testing.assert_allclose(model.run({"x": x})["y"], reference(function, x), atol=1e-4)
