import numpy as np
import pytest

import graphexec as gx
from graphexec.cpu import cost_model
from graphexec.cpu.lower import winograd_2d
from graphexec.cpu.passes import fused_depthwise_block
from graphexec.ops.views import moveaxis
from graphexec.ops.windows import Conv, Pool, Slide
from tests.kernels.harness import check, implementations, normal, run, whole_numbers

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
    ((3, 4, 17), (Slide(3, 1, 1, 1, 1), Slide(2), Slide(3, 2, 1, 1, 1))),
]


@pytest.mark.parametrize(("space", "window"), WINDOWS)
@pytest.mark.parametrize(
    ("channels", "filters", "groups"),
    [(3, 17, 1), (35, 130, 1), (12, 18, 3), (37, 37, 37), (20, 6, 1), (6, 38, 1), (36, 32, 2), (14, 28, 7)],
)
def test_convolution_of_whole_numbers(space, window, channels, filters, groups):
    x, bias = whole_numbers(0, 2, *space, channels), whole_numbers(1, filters)
    w = whole_numbers(2, *(slide.taps for slide in window), channels // groups, filters)
    conv = Conv(window, groups)
    check(lambda x, w: gx.relu(conv(x, w) + bias), x, w)
    check(lambda x: abs(conv(x, x.graph.constant(w)) + bias), x, tolerance=2e-6)  # Winograd's fractions round


def test_an_infinite_pixel_stays_in_its_group_among_those_that_share_a_vector():
    x, w = whole_numbers(0, 2, 6, 7, 20), whole_numbers(1, 3, 3, 2, 20)
    x[0, 2, 3, 5] = np.inf
    check(lambda x: Conv(WINDOWS[0][1], 10)(x, x.graph.constant(w)), x)


def test_a_direct_convolution_with_wide_weights_that_fit_half_precision():
    x, w = whole_numbers(0, 1, 9, 9, 90), whole_numbers(1, 3, 3, 90, 45)

    def function(x):
        return Conv(WINDOWS[1][1])(x, x.graph.constant(w)).astype("float16")

    assert implementations(function, x) == ["direct convolution"]
    check(function, x)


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


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("fast", 2e-3)])
@pytest.mark.parametrize(
    ("size", "shape", "filters", "padding"),
    [
        (4, (2, 37, 18, 21), 45, 1),
        (4, (1, 100, 23, 19), 130, 0),
        (2, (1, 130, 6, 5), 140, 1),
        (2, (1, 64, 4, 4), 64, 2),
    ],
)
@pytest.mark.parametrize("in_stages", [False, True])
def test_winograd(monkeypatch, size, shape, filters, padding, precision, tolerance, in_stages):
    monkeypatch.setattr(cost_model, "winograd", lambda layer, candidate, *_: candidate != size)
    monkeypatch.setattr(winograd_2d, "_needs_stages", lambda *sizes: in_stages and sizes[-1] > 1)  # not on one thread
    x, w, bias = normal(0, *shape), normal(1, filters, shape[1], 3, 3), normal(2, filters)

    def function(x):
        y = gx.conv2d(x, w, bias, padding=padding)
        return gx.relu(y), abs(gx.conv2d(x, -w, padding=padding) + y * 2)

    assert any(f"winograd {size}x{size}" in name for name in implementations(function, x, precision=precision))
    check(function, x, tolerance=tolerance, precision=precision)
    np.testing.assert_array_equal(*(run(function, x, threads=n, precision=precision)[1] for n in (1, 5)))
    x[0, 3, 0, 1], x[-1, 0, -1, -1] = np.inf, np.nan  # these must reach only the outputs that they feed
    check(function, x, tolerance=tolerance, precision=precision)


@pytest.mark.parametrize(
    ("depth", "channels"), [(Slide(1, 2), 21), (Slide(3, 1, 1, 1, 1), 16), (Slide(2, 2, 3, 4, 0), 32)]
)
@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("in_stages", [False, True])
def test_winograd_on_volumes(monkeypatch, depth, channels, size, in_stages):
    monkeypatch.setattr(cost_model, "winograd", lambda layer, candidate, *_: candidate != size)
    monkeypatch.setattr(winograd_2d, "_needs_stages", lambda *_: in_stages)
    x, w = normal(0, 2, 5, 9, 14, channels), normal(1, depth.taps, 3, 3, channels, 37)

    def function(x):
        return abs(Conv((depth, Slide(3, 1, 1, 1, 1), Slide(3)))(x, x.graph.constant(w, x.dtype)) + 1)

    assert any(f"winograd {size}x{size}" in name for name in implementations(function, x))
    check(function, x, tolerance=1e-5)
    x[0, 2, 0, 1, 3], x[1, -1, -1, -1, 0] = np.inf, np.nan
    check(function, x, tolerance=1e-5)


@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize("shape", [(1, 8, 61, 59), (3, 8, 37, 5), (1, 8, 33, 150)])
def test_nested_blocks_equal_their_separate_steps(monkeypatch, shape, stride):
    stem, expand, depthwise = normal(1, 20, 8, 3, 3), normal(2, 50, 8, 1, 1), normal(3, 50, 1, 3, 3)
    project, x = normal(4, 8, 50, 1, 1), normal(0, *shape)

    def function(x):
        y = gx.silu(gx.conv2d(gx.relu(gx.conv2d(x, expand)), depthwise, stride=stride, padding=1, groups=50))
        y = gx.conv2d(y, project) + x[..., ::stride, ::stride]
        return y, gx.max_pool2d(gx.tanh(gx.conv2d(-x, stem, stride=(1, 2), padding=1)), 3, 2, 1)

    monkeypatch.setattr(fused_depthwise_block, "_SMALLEST_PASSED", 0)
    monkeypatch.setattr(fused_depthwise_block, "_LEAST_SLABS", 1)
    monkeypatch.setattr(fused_depthwise_block, "_LARGEST_WEIGHTS", 0)
    separate = run(function, x)
    monkeypatch.setattr(fused_depthwise_block, "_LARGEST_WEIGHTS", 2**20)
    nestings = sum(name.count(">") for name in implementations(function, x, threads=1))
    assert nestings == (3 if shape[0] == 1 else 2)  # a batch of channels-first images is not one matrix
    for threads in (1, 5):
        for nested, expected in zip(run(function, x, threads=threads), separate, strict=True):
            np.testing.assert_array_equal(nested, expected)


@pytest.mark.parametrize("strides", [(1, 1, 1), (1, 2, 2), (2, 3, 1)])
@pytest.mark.parametrize("shape", [(1, 5, 31, 29, 8), (3, 2, 16, 5, 8), (2, 1, 17, 70, 8)])
def test_nested_blocks_of_volumes(monkeypatch, shape, strides):
    x, expand, depthwise = normal(0, *shape), normal(1, 8, 50), normal(2, 3, 3, 3, 1, 50)
    project, stem = normal(3, 50, 8), normal(4, 1, 3, 3, 8, 10)
    window = tuple(Slide(3, stride, 1, 1, 1) for stride in strides)
    residual = (slice(None), *(slice(None, None, stride) for stride in strides))

    def function(x):
        y = gx.silu(Conv(window, 50)(gx.relu(x @ expand), x.graph.constant(depthwise, x.dtype)))
        y = y @ project + x[residual]
        features = gx.tanh(Conv((Slide(1), *[Slide(3, 2, 1, 1, 1)] * 2))(-x, x.graph.constant(stem, x.dtype)))
        return y, Pool("max", (Slide(3, 1, 1, 1, 1),) * 3)(features)

    separate = run(function, x, threads=64)
    assert not any(">" in name for name in implementations(function, x, threads=64))
    monkeypatch.setattr(fused_depthwise_block, "_SMALLEST_PASSED", 0)
    monkeypatch.setattr(fused_depthwise_block, "_LEAST_SLABS", 1)
    assert sum(name.count(">") for name in implementations(function, x, threads=1)) == 3
    check(function, x, tolerance=1e-5)
    for threads in (1, 5):
        for nested, expected in zip(run(function, x, threads=threads), separate, strict=True):
            np.testing.assert_array_equal(nested, expected)


@pytest.mark.parametrize("in_stages", [False, True])
def test_winograd_with_weights_that_arrive_at_run_time(monkeypatch, in_stages):
    monkeypatch.setattr(winograd_2d, "_needs_stages", lambda *_: in_stages)
    x, w = normal(0, 3, 40, 23, 18), normal(1, 70, 40, 3, 3)

    def function(x, w):
        return gx.relu(gx.conv2d(x, w, padding=1))

    assert any("winograd" in name for name in implementations(function, x, w))
    check(function, x, w, tolerance=1e-5)
    x[0, 3, 0, 1], w[5, 6, 1, 1] = np.nan, np.inf
    check(function, x, w, tolerance=1e-5)


@pytest.mark.parametrize("gap", [2, 3, 8])
@pytest.mark.parametrize(("taps", "before", "width"), [(3, 0, 70), (3, 9, 5), (5, 13, 131), (2, 1, 20)])
def test_dilated_depthwise_windows(gap, taps, before, width):
    window = (Slide(3, 1, 2, 2, 2), Slide(taps, 1, gap, before, 12))
    x, w = whole_numbers(0, 2, 6, width, 35), whole_numbers(1, 3, taps, 1, 35)
    residual = whole_numbers(2, 2, 6, window[1].positions(width), 35)
    check(lambda x, w, residual: abs(Conv(window, 35)(x, w) + residual), x, w, residual)


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("filters", [2, 3])
@pytest.mark.parametrize(
    "window", [(Slide(3, 1, 1, 1, 1),) * 2, (Slide(4, 1, 2, 0, 7), Slide(2), Slide(3, 1, 3, 4, 1))]
)
def test_taps_of_a_few_filters_as_columns(monkeypatch, window, filters, axes):
    monkeypatch.setattr(cost_model, "taps_as_columns", lambda layer, n: n != axes * (layer.filters == filters))
    x = whole_numbers(0, 2, *[9, 11, 13][: len(window)], 20)
    w = whole_numbers(1, *(slide.taps for slide in window), 20, filters)

    def function(x):
        return gx.relu(Conv(window)(x, x.graph.constant(w, x.dtype)) + 1)

    assert len(implementations(function, x)) > 2
    check(function, x)
    x.flat[[0, 777]] = np.inf, np.nan
    check(function, x)


@pytest.mark.parametrize("taps", [5, 6, 13, 31])
def test_long_depthwise_windows(taps):
    x, w = whole_numbers(0, 2, 3, 75, 35), whole_numbers(1, 2, taps, 1, 35)
    check(lambda x, w: Conv((Slide(2), Slide(taps, 1, 1, taps // 2, 3)), 35)(x, w) + 1, x, w)


@pytest.mark.parametrize("kind", ["max", "sum", "mean"])
@pytest.mark.parametrize(("space", "window"), WINDOWS)
def test_pooling_from_planes_to_planes(space, window, kind):
    def function(x):
        return moveaxis(Pool(kind, window)(moveaxis(x, 1, -1)), -1, 1)

    x = whole_numbers(0, 2, 5, *space[:-1], 50 + space[-1])
    x.flat[7], x.flat[-30] = np.nan, -np.inf
    check(function, x, tolerance=1e-7)
    check(lambda x: function(x) * 3, x, tolerance=2e-7)


def test_long_lines_are_pooled_where_they_lie():
    assert implementations(lambda x: gx.max_pool2d(x, 2), normal(0, 1, 8, 6, 64)) == ["max pool of planes"]


def test_post_ops_follow_the_pooling_of_planes():
    x, levels = whole_numbers(0, 2, 3, 7, 70), whole_numbers(1, 3, 1, 1)
    check(lambda x: gx.max_pool2d(x, 3, 2), x.astype("float16"))
    check(lambda x, levels: abs(gx.max_pool2d(x, 2) - levels), x, levels)


@pytest.mark.parametrize(("space", "window"), WINDOWS[:9])
def test_a_few_pixels_meet_weights_where_they_lie(space, window):
    x, bias = whole_numbers(0, 1, *space, 5), whole_numbers(1, 2900)
    w = whole_numbers(2, 2900, 5, *(slide.taps for slide in window))

    def function(x, w):
        return gx.relu(Conv(window)(x, moveaxis(moveaxis(w, 1, -1), 0, -1)) + bias)

    assert implementations(function, x, w) in (["convolution"], ["gemm"], ["copy", "convolution"])
    check(function, x, w)
