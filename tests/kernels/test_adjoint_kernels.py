"""Transposed convolution, and the gradients of convolution and pooling."""

import numpy as np
import pytest

from graphexec.ops.adjoints import ConvWeightGradient, MaxPoolIndices, conv_transpose, pool_gradient
from graphexec.ops.views import moveaxis
from graphexec.ops.windows import Slide
from tests.kernels.harness import check, implementations, whole_numbers

WINDOWS = [
    (Slide(2, 3, 1, 2, 0),),
    (Slide(3, 2, 1, 1, 1), Slide(3, 1, 2, 2, 0)),
    (Slide(2, 2), Slide(3, 1, 1, 1, 1), Slide(2, 3, 2, 1, 2)),
]


def image_and_gradient(window, batch, channels, filters):
    space = (11, 8, 5)[: len(window)]
    positions = [slide.positions(length) for slide, length in zip(window, space, strict=True)]
    return whole_numbers(0, batch, *space, channels), whole_numbers(1, batch, *positions, filters)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("batch", "channels", "filters", "groups"),
    [(0, 2, 3, 1), (1, 1, 1, 1), (50, 3, 19, 1), (2, 12, 9, 3), (7, 150, 10, 1), (3, 21, 21, 21), (2, 140, 140, 140)],
)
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


def test_an_upsampled_image_stays_channels_last():
    def function(x):
        upsampled = conv_transpose(x, x.graph.constant(whole_numbers(1, 2, 2, 16, 3)), (Slide(2, 2),) * 2)
        return moveaxis(moveaxis(upsampled, -1, 1) * 2, 1, -1)

    assert implementations(function, whole_numbers(0, 1, 5, 6, 3)).count("copy") == 1


@pytest.mark.parametrize("padding", [(1, 1), (0, 0), (2, 0)])
def test_an_infinite_pixel_spoils_only_the_weight_gradients_that_it_feeds(padding):
    window = (Slide(3, 1, 1, *padding),) * 2
    x = whole_numbers(0, 2, 17, 22, 130)
    gradient = whole_numbers(1, 2, 15 + sum(padding), 20 + sum(padding), 150)
    x[0, 0, 5, 3] = np.inf
    check(ConvWeightGradient(window), x, gradient)
