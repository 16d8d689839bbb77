"""Convolution and pooling give the same result in every layout, and the usual ones need no copy."""

import itertools

import numpy as np
import pytest
from graphexec._kernels.gemm.pack_b import VECTOR_LANES

from graphexec import primitives as px
from graphexec.primitives import Desc
from tests.primitives.test_execution import whole

BLOCKED, WIDE, WIDEST = BLOCKS = [f"nChw{vectors * VECTOR_LANES}c" for vectors in (1, 2, 4)]
LAYOUTS = [("nchw", "nchw"), (BLOCKED, BLOCKED), ("nhwc", BLOCKED), (BLOCKED, "nchw"), ("nchw", "nhwc")]
LAYOUTS += [(WIDE, WIDE), (BLOCKED, WIDEST), (WIDE, BLOCKED), ("nchw", WIDE)]
# images, channels, height, width, filters, taps, stride, groups
SHAPES = {
    "stem": (2, 3, 13, 11, 64, 3, 2, 1),
    "pointwise": (3, 32, 5, 7, 80, 1, 1, 1),
    "strided": (1, 48, 9, 6, 32, 2, 2, 1),
    "depthwise": (1, 32, 50, 47, 32, 3, 1, 32),
    "ragged": (2, 21, 9, 8, 21, 5, 2, 21),
    "groups": (2, 48, 6, 7, 48, 3, 1, 12),
    "wide groups": (2, 6 * VECTOR_LANES, 9, 13, 6 * VECTOR_LANES, 3, 1, 3),
}
# Whose channels or filters do not fill their blocks, on any tier.
RAGGED = {
    "pointwise": (2, 22, 9, 17, 22, 1, 1, 1),
    "odd": (3, 35, 5, 7, 17, 1, 2, 1),
    "widening": (2, 18, 6, 5, 102, 1, 1, 1),
    "one block": (2, 34, 6, 5, 3, 1, 1, 1),
    "deep": (1, 530, 4, 5, 70, 1, 1, 1),
    "window": (2, 21, 9, 8, 38, 3, 2, 1),
    "depthwise": (2, 37, 20, 61, 37, 3, 1, 37),
    "wide depthwise": (2, 18, 9, 20, 18, 7, 1, 18),
    "few depthwise": (2, 3, 9, 20, 3, 3, 2, 3),
    "groups": (2, 22, 6, 7, 22, 3, 1, 11),
    "wide groups": (2, 18, 6, 7, 48, 3, 1, 3),
}


def laid_out(array, layout):
    return px.reorder(Desc.of(array), Desc(array.shape, array.dtype, layout))(array)


def convolved(x, w, stride, groups):
    taps = w.shape[-1]
    padded = np.pad(x, [(0, 0), (0, 0), *[(taps // 2, taps // 2)] * 2])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (2, 3))[:, :, ::stride, ::stride]
    by_group = patches.reshape(len(x), groups, -1, *patches.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    return np.einsum("ngchwij,gfcij->ngfhw", *by_group).reshape(len(x), -1, *patches.shape[2:4])


@pytest.mark.parametrize(("src", "dst"), LAYOUTS)
@pytest.mark.parametrize("name", SHAPES)
def test_convolution_with_post_ops(name, src, dst):
    *shape, filters, taps, stride, groups = SHAPES[name]
    x, w, bias = whole(*shape), whole(filters, shape[1] // groups, taps, taps), whole(filters)
    total = convolved(x, w, stride, groups) + bias[:, None, None]
    old = whole(*total.shape)
    geometry = {"stride": stride, "padding": taps // 2, "groups": groups, "threads": 3}
    for post_ops, exact in [
        ([px.Sum(), px.Eltwise("relu")], np.maximum(total + old, 0)),
        ([px.Eltwise("abs"), px.Sum(2)], abs(total) + 2 * old),
    ]:
        descs = Desc(x.shape, "float32", src), Desc(total.shape, "float32", dst)
        p = px.convolution(descs[0], w, bias, descs[1], post_ops=post_ops, **geometry)
        np.testing.assert_allclose(np.asarray(p(src=laid_out(x, src), dst=laid_out(old + 0, dst))), exact, atol=1e-3)


def with_nan_for_padding(array, layout):
    memory = laid_out(array, layout)
    memory.storage[:, -1, ..., (array.shape[1] - 1) % memory.storage.shape[-1] + 1 :] = np.nan
    return memory


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", RAGGED)
@pytest.mark.parametrize("layout", BLOCKS)
def test_padding_is_never_read_and_ends_as_zero(name, threads, layout):
    *shape, filters, taps, stride, groups = RAGGED[name]
    x, w, bias = whole(*shape), whole(filters, shape[1] // groups, taps, taps), whole(filters)
    x[0, -1, 2, 2] = np.nan
    total = convolved(x, w, stride, groups) + bias[:, None, None]
    old = whole(*total.shape)
    geometry = {"stride": stride, "padding": taps // 2, "groups": groups, "threads": threads}
    for post_ops, exact in [
        ([], total),
        ([px.Eltwise("abs"), px.Eltwise("linear", 2, 1)], 2 * abs(total) + 1),
        ([px.Eltwise("abs"), px.Sum(2)], abs(total) + 2 * old),
    ]:
        p = px.convolution(Desc(x.shape, "float32", layout), w, bias, post_ops=post_ops, **geometry)
        result = p(src=with_nan_for_padding(x, layout), dst=with_nan_for_padding(old, layout))
        np.testing.assert_array_equal(result.storage, laid_out(exact.astype(np.float32), layout).storage)


@pytest.mark.parametrize("name", RAGGED)
@pytest.mark.parametrize("layout", [BLOCKED, WIDE])
def test_gradients_ignore_padding(name, layout):
    *shape, filters, taps, stride, groups = RAGGED[name]
    x, w = whole(*shape), whole(filters, shape[1] // groups, taps, taps)
    plain, blocked = (
        px.convolution(Desc(x.shape, "float32", each), w.shape, stride=stride, padding=taps // 2, groups=groups)
        for each in ("nhwc", layout)
    )
    upstream = whole(*plain.outputs["dst"].shape)
    exact = plain.backward("src", "weights")(x, w, upstream)
    diff_src, diff_weights = blocked.backward("src", "weights")(
        with_nan_for_padding(x, layout), w, with_nan_for_padding(upstream, layout), with_nan_for_padding(x, layout)
    )
    np.testing.assert_array_equal(diff_src.storage, laid_out(np.asarray(exact[0]), layout).storage)
    np.testing.assert_array_equal(diff_weights, exact[1])


@pytest.mark.parametrize("layout", ["nchw", BLOCKED, WIDE])
@pytest.mark.parametrize("shape", [(3, 37, 21, 30), (1, 32, 2, 150), (2, 5, 1, 1)])
def test_depthwise_deconvolution(shape, layout):
    images, channels, height, width = shape
    x, w = whole(*shape), whole(channels, 1, 3, 3)
    exact = np.zeros((images, channels, 2 * height + 1, 2 * width + 1), np.float32)
    for i, j in np.ndindex(3, 3):
        exact[:, :, i : i + 2 * height : 2, j : j + 2 * width : 2] += x * w[:, :, i, j, None]
    for threads in (1, 3):
        p = px.deconvolution(Desc(shape, "float32", layout), w, stride=2, groups=channels, threads=threads)
        result = p(laid_out(x, layout), laid_out(exact * np.nan, layout))
        if layout in BLOCKS:
            np.testing.assert_array_equal(result.storage, laid_out(exact, layout).storage)
        np.testing.assert_array_equal(np.asarray(result), exact)


@pytest.mark.parametrize("name", ["pointwise", "odd", "depthwise", "groups"])
@pytest.mark.parametrize("layout", [BLOCKED, WIDE])
def test_ragged_blocks_need_no_copy(name, layout):
    _, channels, _, _, filters, taps, stride, groups = RAGGED[name]
    if layout == WIDE:  # a lone block would be NHWC, whose padding takes a copy
        channels, filters, groups = 2 * channels, 2 * filters, 1 if groups == 1 else 2 * groups
    w, src = whole(filters, channels // groups, taps, taps), Desc(("n", channels, "h", "w"), "float32", layout)
    p = px.convolution(src, w, stride=stride, padding=taps // 2, groups=groups, post_ops=[px.Eltwise("abs")])
    assert "copy" not in p.implementation(n=2, h=9, w=5)
    for x in (whole(2, channels, 9, 5), whole(3, channels, 2, 70), whole(1, channels, 1, 1)):
        np.testing.assert_array_equal(
            np.asarray(p(with_nan_for_padding(x, layout))), abs(convolved(x, w, stride, groups))
        )


@pytest.mark.parametrize("layout", ["nchw", BLOCKED, WIDE])
@pytest.mark.parametrize("name", SHAPES)
def test_gradients_are_adjoint(name, layout):
    *shape, filters, taps, stride, groups = SHAPES[name]
    x, w = whole(*shape), whole(filters, shape[1] // groups, taps, taps)
    forward = px.convolution(Desc(x.shape, "float32", layout), w.shape, stride=stride, padding=taps // 2, groups=groups)
    upstream = whole(*forward.outputs["dst"].shape)
    diff_src, diff_weights = forward.backward("src", "weights")(laid_out(x, layout), w, laid_out(upstream, layout))
    exact = np.vdot(convolved(x, w, stride, groups), upstream.astype(float))
    assert np.vdot(np.asarray(diff_src, float), x) == pytest.approx(exact, abs=0.5)
    assert np.vdot(diff_weights.astype(float), w) == pytest.approx(exact, abs=0.5)


@pytest.mark.parametrize(
    ("name", "layout"),
    [*itertools.product(["pointwise", "depthwise", "groups"], ["nchw", BLOCKED, WIDE]), ("wide groups", WIDE)],
)
def test_no_copy_at_any_size(name, layout):
    _, channels, _, _, filters, taps, stride, groups = SHAPES[name]
    w, src = whole(filters, channels // groups, taps, taps), Desc(("n", channels, "h", "w"), "float32", layout)
    p = px.convolution(src, w, stride=stride, padding=taps // 2, groups=groups)
    assert "copy" not in p.implementation(n=2, h=9, w=5)
    for x in (whole(2, channels, 9, 5), whole(3, channels, 2, 70), whole(0, channels, 4, 4), whole(1, channels, 1, 1)):
        result = np.asarray(p(laid_out(x, layout)))
        assert result.shape == (len(x), filters, *x.shape[2:])
        if len(x):
            np.testing.assert_allclose(result, convolved(x, w, stride, groups), atol=1e-3)


@pytest.mark.parametrize("layout", ["nchw", BLOCKED, WIDE])
@pytest.mark.parametrize("algorithm", ["max", "avg_exclude_padding"])
def test_pooling(algorithm, layout):
    x = whole(2, 32, 9, 12)
    plain, other = (
        px.pooling(algorithm, Desc(x.shape, "float32", each), kernel=3, stride=2, padding=1)(laid_out(x, each))
        for each in ("nhwc", layout)
    )
    np.testing.assert_array_equal(np.asarray(other), plain)
