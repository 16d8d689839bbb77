"""Convolution and pooling give the same result in every layout, and the usual ones need no copy."""

import numpy as np
import pytest
from graphexec._kernels.gemm.pack_b import VECTOR_LANES

from graphexec import primitives as px
from graphexec.primitives import Desc
from tests.primitives.test_execution import whole

BLOCKED = f"nChw{VECTOR_LANES}c"
LAYOUTS = [("nchw", "nchw"), (BLOCKED, BLOCKED), ("nhwc", BLOCKED), (BLOCKED, "nchw"), ("nchw", "nhwc")]
# images, channels, height, width, filters, taps, stride, groups
SHAPES = {
    "stem": (2, 3, 13, 11, 64, 3, 2, 1),
    "pointwise": (3, 32, 5, 7, 80, 1, 1, 1),
    "strided": (1, 48, 9, 6, 32, 2, 2, 1),
    "depthwise": (1, 32, 50, 47, 32, 3, 1, 32),
    "ragged": (2, 21, 9, 8, 21, 5, 2, 21),
    "groups": (2, 48, 6, 7, 48, 3, 1, 12),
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


@pytest.mark.parametrize("layout", ["nchw", BLOCKED])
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


@pytest.mark.parametrize("layout", ["nchw", BLOCKED])
@pytest.mark.parametrize("name", ["pointwise", "depthwise", "groups"])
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


@pytest.mark.parametrize("layout", ["nchw", BLOCKED])
@pytest.mark.parametrize("algorithm", ["max", "avg_exclude_padding"])
def test_pooling(algorithm, layout):
    x = whole(2, 32, 9, 12)
    plain, other = (
        px.pooling(algorithm, Desc(x.shape, "float32", each), kernel=3, stride=2, padding=1)(laid_out(x, each))
        for each in ("nhwc", layout)
    )
    np.testing.assert_array_equal(np.asarray(other), plain)
