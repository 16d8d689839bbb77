"""Convolution by Toom and Cook's algorithm."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.windows import Conv, Slide
from tests.kernels.harness import check, implementations, normal, reference, relative_error, run


def convolution(slide, channels, columns):
    weights = normal(1, slide.taps, channels, columns)
    return lambda x: Conv((slide,))(x, x.graph.constant(weights, x.dtype))


def is_winograd(function, *arrays, **options):
    return implementations(function, *arrays, **options)[0].startswith("toom")


@pytest.mark.parametrize(
    ("slide", "batch", "length", "channels", "columns"),
    [
        (Slide(2, 1, 1, 1, 1), 1, 301, 130, 300),
        (Slide(3, 1, 5, 5, 0), 2, 203, 67, 70),
        (Slide(5), 3, 150, 33, 47),
        (Slide(7, 1, 12, 36, 36), 1, 1001, 32, 32),
        (Slide(11, 1, 3, 40, 15), 2, 317, 64, 129),
        (Slide(30, 1, 1, 29, 0), 1, 250, 40, 40),
    ],
)
def test_with_post_ops(slide, batch, length, channels, columns):
    convolve, x = convolution(slide, channels, columns), normal(0, batch, length, channels)
    residual, bias = normal(2, batch, slide.positions(length), columns), normal(3, columns)

    def function(x, residual):
        return gx.leaky_relu(convolve(x) + bias + residual, 0.1)

    assert is_winograd(function, x, residual)
    check(function, x, residual, tolerance=1e-5)
    check(function, x, residual, tolerance=3e-3, precision="fast")
    assert relative_error(run(convolve, x), reference(convolve, x.astype("float64"))) < 4e-6
    np.testing.assert_array_equal(run(convolve, x, threads=1), run(convolve, x, threads=4))


def test_inf_and_nan_reach_only_their_own_outputs():
    convolve, x = convolution(Slide(7, 1, 2, 6, 6), 64, 50), normal(0, 1, 300, 64)
    x[0, 40, 3], x[0, 200, 63], x[0, 299, 0] = np.inf, np.nan, -np.inf
    assert is_winograd(convolve, x)
    check(convolve, x, tolerance=1e-5)


def test_a_plan_serves_any_length():
    convolve, graph = convolution(Slide(11, 1, 3, 15, 15), 48, 48), gx.Graph()
    graph.output("y", convolve(graph.input("x", ("batch", "length", 48), "float32")))
    model = gx.compile(graph, threads=3)
    for x in normal(0, 1, 900, 48), normal(0, 2, 1, 48), normal(0, 0, 5, 48), normal(0, 3, 17, 48):
        assert model.runner().prepare([x])[0].plan.steps[0].implementation.startswith("toom")
        np.testing.assert_allclose(model.run({"x": x})["y"], reference(convolve, x), atol=1e-3)


def test_one_filter_is_spread_over_the_channels():
    convolve, x = convolution(Slide(7, 2, 1, 3, 3), 20, 1), normal(0, 2, 3000, 20)
    assert implementations(convolve, x)[0] == "depthwise"
    check(convolve, x, tolerance=2e-6)


@pytest.mark.parametrize(
    ("space", "window"),
    [
        ((13, 23), (Slide(5, 1, 1, 2, 2), Slide(5, 1, 1, 2, 2))),
        ((9, 40), (Slide(2, 2, 3, 4, 0), Slide(7, 1, 2, 0, 9))),
        ((5, 6, 16), (Slide(3, 1, 1, 1, 1),) * 3),
    ],
)
def test_windows_of_several_lines(space, window):
    weights, x = normal(1, *(slide.taps for slide in window), 70, 90), normal(0, 2, *space, 70)

    def function(x):
        return gx.leaky_relu(Conv(window)(x, x.graph.constant(weights)), 0.1)

    assert is_winograd(function, x)
    np.testing.assert_array_equal(run(function, x, threads=1), run(function, x, threads=4))
    x[1, 2, 3] = np.nan
    check(function, x, tolerance=1e-5)
