"""Transposed convolution, and the gradients of convolution and pooling."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.backward.conv import ConvWeightGradient, conv_transpose
from graphexec.ops.backward.pool import MaxPoolIndices, pool_gradient
from graphexec.ops.views import moveaxis, transpose
from graphexec.ops.windows import Slide
from tests.kernels.harness import check, implementations, normal, run, whole_numbers

WINDOWS = [
    (Slide(2, 3, 1, 2, 0),),
    (Slide(3, 2, 1, 1, 1), Slide(3, 1, 2, 2, 0)),
    (Slide(2, 2), Slide(3, 1, 1, 1, 1), Slide(2, 3, 2, 1, 2)),
]
DENSE = [(0, 2, 3, 1), (1, 1, 1, 1), (9, 1, 20, 1), (50, 3, 19, 1), (7, 150, 10, 1), (3, 20, 3, 1)]
GROUPED = [(2, 12, 9, 3), (2, 28, 21, 7), (2, 10, 20, 10), (2, 32, 32, 2), (3, 21, 21, 21), (2, 140, 140, 140)]


def image_and_gradient(window, batch, channels, filters):
    space = (11, 8, 5)[: len(window)]
    positions = [slide.positions(length) for slide, length in zip(window, space, strict=True)]
    return whole_numbers(0, batch, *space, channels), whole_numbers(1, batch, *positions, filters)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(("batch", "channels", "filters", "groups"), DENSE + GROUPED)
def test_convolution(window, batch, channels, filters, groups):
    x, gradient = image_and_gradient(window, batch, channels, filters)
    weights = whole_numbers(2, *(slide.taps for slide in window), channels // groups, filters)
    check(ConvWeightGradient(window, groups), x, gradient)
    check(lambda g: conv_transpose(g, g.graph.constant(weights), window, groups), gradient, tolerance=1e-6)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(("batch", "channels"), [(0, 2), (1, 1), (2, 70)])
@pytest.mark.parametrize("kind", ["max", "mean"])
def test_pooling(kind, window, batch, channels):
    x, gradient = image_and_gradient(window, batch, channels, channels)
    x[x == 4], x[x < -1] = np.nan, -np.inf
    check(lambda x, g: (pool_gradient(kind, window, x, g), MaxPoolIndices(window)(x)), x, gradient, tolerance=1e-6)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(("batch", "channels"), [(0, 16), (1, 3), (1, 16), (3, 33), (2, 70)])
def test_max_pooling_of_planes(window, batch, channels):
    x, gradient = (np.moveaxis(array, -1, 1).copy() for array in image_and_gradient(window, batch, channels, channels))
    x[x == 4], x[x < -1] = np.nan, -np.inf
    check(lambda x, g: pool_gradient("max", window, moveaxis(x, 1, -1), moveaxis(g, 1, -1)), x, gradient)


def test_an_upsampled_image_stays_channels_last():
    def function(x):
        upsampled = conv_transpose(x, x.graph.constant(whole_numbers(1, 2, 2, 16, 3)), (Slide(2, 2),) * 2)
        return moveaxis(moveaxis(upsampled, -1, 1) * 2, 1, -1)

    assert implementations(function, whole_numbers(0, 1, 5, 6, 3)).count("copy") == 1


@pytest.mark.parametrize("padding", [(1, 1), (0, 0), (2, 0)])
@pytest.mark.parametrize("stride", [1, 2])
def test_an_infinite_pixel_spoils_only_the_weight_gradients_that_it_feeds(padding, stride):
    window = (Slide(3, stride, 1, *padding),) * 2
    x = whole_numbers(0, 6, 17, 22, 130) / 4
    gradient = whole_numbers(1, 6, window[0].positions(17), window[1].positions(22), 150)
    x[0, 0, 5, 3], gradient[1, 0, 0, 140] = np.inf, np.nan
    assert ("tile values" in implementations(ConvWeightGradient(window), x, gradient)) == (stride == 1)
    check(ConvWeightGradient(window), x, gradient, tolerance=1e-5 if stride == 1 else 0)


@pytest.mark.parametrize(("taps", "groups"), [((3, 3), 1), ((5, 5), 2), ((1, 7), 1), ((7, 1), 1), ((2, 4), 1)])
def test_weight_gradients_by_toom(taps, groups):
    gradient_of = ConvWeightGradient(tuple(Slide(n, 1, 1, n // 2, (n - 1) // 2) for n in taps), groups)
    x, gradient = normal(0, 22, 23, 22, 74), normal(1, 22, 23, 22, 90)
    assert "tile values" in implementations(gradient_of, x, gradient)
    check(gradient_of, x, gradient, tolerance=1e-5)
    np.testing.assert_array_equal(*(run(gradient_of, x, gradient, threads=n) for n in (1, 5)))


@pytest.mark.parametrize(("channels", "filters"), [(9, 200), (200, 70), (22, 16)])
def test_weight_gradients_of_many_tiles_and_blocks(channels, filters):
    check(ConvWeightGradient(WINDOWS[1]), *image_and_gradient(WINDOWS[1], 9, channels, filters))


def test_a_few_filters_trade_places_with_the_channels():
    window = Slide(3, 1, 2, 1, 4), Slide(4, 1, 1, 0, 2)
    check(ConvWeightGradient(window), *image_and_gradient(window, 2, 40, 3))


def test_a_transposed_depthwise_convolution_is_one_step():
    def function(x, weights, bias):
        return conv_transpose(x, weights, (Slide(3, 2, 1, 1, -1), Slide(5, 3, 2, 4, 1)), 37, bias)

    operands = whole_numbers(0, 2, 4, 5, 37), whole_numbers(1, 3, 5, 1, 37), whole_numbers(2, 37)
    assert implementations(function, *operands) == ["depthwise transpose"]
    check(function, *operands)


def test_the_gradient_of_large_pointwise_weights_is_a_product():
    window = (Slide(1),) * 2
    operands = image_and_gradient(window, 1, 200, 300)
    assert "gemm" in implementations(ConvWeightGradient(window), *operands)
    check(ConvWeightGradient(window), *operands)


@pytest.mark.parametrize("order", [(3, 2, 0, 1), (3, 0, 1, 2)])
def test_few_pixels_go_back_through_large_weights_as_they_lie(order):
    def function(gradient, stored):
        weights = transpose(stored, np.argsort(order).tolist())
        return conv_transpose(gradient, weights, (Slide(3, 1, 2, 1, 0), Slide(4, 1, 1, 2, 1))) * 2

    operands = whole_numbers(0, 2, 3, 5, 200), whole_numbers(1, 3, 4, 110, 200).transpose(order).copy()
    assert "gemm" in implementations(function, *operands)
    check(function, *operands)


@pytest.mark.parametrize("shape", [(1, 3, 11, 50), (2, 17, 6, 53), (1, 20, 9, 8)])
@pytest.mark.parametrize("window", [(3, 2, 1), (3, 1, 1), (2, 2, 0), (5, 3, 2)])
def test_max_pooling_of_planes_with_ties_and_nan(window, shape):
    x = whole_numbers(0, *shape)
    x[0, 0, :4], x[0, 1, 2, 3:6] = -np.inf, np.nan

    def gradient(x):
        y = gx.max_pool2d(x, *window)
        return gx.grad(y, x, whole_numbers(1, *y.shape))

    check(gradient, x)
    check(lambda x: gradient(gx.moveaxis(x, -1, 1)), np.moveaxis(x, 1, -1).copy())
