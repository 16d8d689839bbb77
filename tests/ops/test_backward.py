"""A linear map A and its adjoint B satisfy sum(A(x) * y) == sum(x * B(y)), which no wrong B does on random data."""

import numpy as np
import pytest

from graphexec.ops.backward import conv as conv_backward
from graphexec.ops.backward import pool as pool_backward
from graphexec.ops.views import moveaxis, transpose
from graphexec.ops.windows import Conv, Pool, Slide
from tests.arrays import noise
from tests.ops.oracles import assert_close, onnx_node, run

WINDOWS = [
    (Slide(16, 8, 1, 4, 4),),
    (Slide(2, 3, 1, 1, 0),),
    (Slide(3, 2, 1, 1, 1), Slide(3, 1, 2, 2, 0)),
    (Slide(3, 2, 2, 0, 3), Slide(1, 2)),
    (Slide(2, 2), Slide(3, 1, 1, 1, 1), Slide(4, 3, 1, 3, 2)),
]


def image(window, channels=4):
    return noise(2, *(11, 8, 7)[: len(window)], channels).astype("float64")


@pytest.mark.parametrize(("channels", "groups"), [(4, 1), (4, 4), (8, 8), (40, 2)])
@pytest.mark.parametrize("window", WINDOWS)
def test_the_adjoints_of_convolution(window, channels, groups):
    x = image(window, channels)
    weights = noise(*(slide.taps for slide in window), channels // groups, 8).astype("float64")
    y = run(Conv(window, groups), x, weights)
    gradient = noise(*y.shape).astype("float64")
    for_x = run(lambda g, w: conv_backward.conv_transpose(g, w, window, groups, space=x.shape[1:-1]), gradient, weights)
    for_weights = run(conv_backward.ConvWeightGradient(window, groups), x, gradient, varying=[0, 1])
    assert (for_x.shape, for_weights.shape) == (x.shape, weights.shape)
    assert [np.vdot(x, for_x), np.vdot(weights, for_weights)] == pytest.approx([np.vdot(y, gradient)] * 2)


@pytest.mark.parametrize(("channels", "filters", "groups"), [(4, 3, 2), (4, 16, 2), (20, 1, 20)])
def test_conv_transpose_with_a_bias_and_output_padding(channels, filters, groups):
    def function(x, weights, bias):
        window = Slide(3, 2, 1, 1, 0), Slide(2, 3, 1, 0, -2)
        return moveaxis(
            conv_backward.conv_transpose(moveaxis(x, 1, -1), transpose(weights, (2, 3, 1, 0)), window, groups, bias),
            -1,
            1,
        )

    operands = noise(2, channels, 5, 6), noise(channels, filters, 3, 2), noise(filters * groups)
    expected = onnx_node(
        "ConvTranspose", *operands, group=groups, strides=(2, 3), pads=(1, 0, 1, 0), output_padding=(1, 2)
    )
    assert_close(run(function, *operands, varying=[0, 2, 3]), expected)


@pytest.mark.parametrize("kind", ["max", "sum", "mean"])
@pytest.mark.parametrize("window", WINDOWS)
def test_the_adjoint_of_pooling(window, kind):
    x = image(window)
    y = run(Pool(kind, window), x)
    gradient = noise(*y.shape).astype("float64")
    found = run(lambda *values: pool_backward.pool_gradient(kind, window, *values), x, gradient, varying=[0, 1])
    assert found.shape == x.shape
    assert np.vdot(x, found) == pytest.approx(np.vdot(y, gradient))


def test_the_first_maximum_or_nan_wins_and_padding_never_does():
    x = np.float32([-np.inf, -np.inf, 2, 2, np.nan, np.nan, 5]).reshape(1, -1, 1)
    assert run(pool_backward.MaxPoolIndices((Slide(2, 1, 1, 1, 1),)), x).ravel().tolist() == [0, 0, 2, 2, 4, 4, 5, 6]
