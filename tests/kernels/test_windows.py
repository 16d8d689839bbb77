import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.windows import Conv, Pool, Slide
from tests.kernels.harness import check, whole_numbers

WINDOWS = [
    ((9, 10), (Slide(3, 1, 1, 1, 1), Slide(3, 1, 1, 1, 1))),
    ((11, 17), (Slide(3, 2, 1, 1, 1), Slide(3, 2, 1, 0, 1))),
    ((6, 15), (Slide(5, 1, 1, 2, 2), Slide(5, 1, 1, 2, 2))),
    ((3, 4), (Slide(7, 1, 1, 3, 3), Slide(7, 1, 1, 3, 3))),
    ((8, 9), (Slide(2, 1, 3, 0, 2), Slide(3, 2, 2, 2, 1))),
    ((7, 7), (Slide(1, 2), Slide(1, 2))),
    ((5, 6), (Slide(1), Slide(1))),
    ((1, 1), (Slide(3, 1, 1, 1, 1), Slide(3, 1, 1, 1, 1))),
    ((40,), (Slide(4, 3, 1, 2, 0),)),
    ((4, 5, 6), (Slide(2), Slide(3, 2, 1, 1, 1), Slide(3, 1, 1, 1, 1))),
]


@pytest.mark.parametrize(("space", "window"), WINDOWS)
@pytest.mark.parametrize(("channels", "filters", "groups"), [(3, 17, 1), (35, 130, 1), (12, 18, 3), (37, 37, 37)])
def test_convolution_of_whole_numbers(space, window, channels, filters, groups):
    x, bias = whole_numbers(0, 2, *space, channels), whole_numbers(1, filters)
    w = whole_numbers(2, *(slide.taps for slide in window), channels // groups, filters)
    conv = Conv(window, groups)
    check(lambda x, w: gx.relu(conv(x, w) + bias), x, w)
    check(lambda x: abs(conv(x, x.graph.constant(w)) + bias), x, tolerance=2e-6)  # Winograd's fractions round


@pytest.mark.parametrize(("space", "window"), WINDOWS)
@pytest.mark.parametrize("kind", ["max", "sum", "mean"])
def test_pooling(space, window, kind):
    x = whole_numbers(0, 2, *space, 19)
    x[1, ..., 0, 2] = np.nan
    check(lambda x: Pool(kind, window)(x) * 2, x, tolerance=2e-7 * (kind == "mean"))


def test_padding_wider_than_the_window():
    window, x = (Slide(2, 1, 1, 4, 5),), whole_numbers(0, 1, 3, 16)
    check(lambda x, w: Conv(window)(x, w), x, whole_numbers(1, 2, 16, 5))
    check(lambda x, w: Conv(window, 16)(x, w), x, whole_numbers(1, 2, 1, 16))


@pytest.mark.parametrize("groups", [1, 32])
def test_empty_batch(groups):
    w = whole_numbers(0, 32, 32 // groups, 3, 3)
    check(lambda x: gx.max_pool2d(gx.conv2d(x, w, padding=1, groups=groups), 2), np.zeros((0, 32, 8, 8), np.float32))
