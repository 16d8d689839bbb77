"""Inner product, matmul and convolution, with their dtypes, scales and post-ops."""

import numpy as np
import pytest

import graphexec as gx
from graphexec import primitives as px
from graphexec.ir.dtypes import as_dtype
from graphexec.primitives import Desc
from tests.primitives.test_execution import whole
from tests.primitives.test_memory import filled

DTYPES = ["float32", "float16", "bfloat16", "int32", "int8", "uint8"]


def stored(exact, dtype):
    dtype = as_dtype(dtype)
    if dtype.kind in "iu":
        exact = np.clip(np.rint(exact), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return exact.astype(dtype)


@pytest.mark.parametrize("dst", DTYPES)
@pytest.mark.parametrize("src", ["float32", "float16", "bfloat16", "int8", "uint8"])
def test_inner_product_in_the_order_of_the_specification(src, dst):
    x = whole(5, 3, 7, dtype=as_dtype(src), low=0, high=9)
    w, bias = whole(19, 3, 7, dtype="int8" if "int" in src else x.dtype), whole(19)
    old, scales = whole(5, 19, dtype=as_dtype(dst), low=0), 2.0 ** whole(19, low=-2, high=2)
    p = px.inner_product(
        Desc.of(x), w, bias.shape, dst,
        scales={"src": (), "weights": (19,), "dst": 0.25}, zero_points={"src": (), "dst": 3},
        post_ops=[px.Eltwise("relu", 0.5), px.Sum(2, zero_point=1)],
    )  # fmt: skip
    exact = np.einsum("bcs,ocs", x.astype(float) - 4, w.astype(float)) * 0.5 * scales + bias
    exact = (np.where(exact > 0, exact, exact / 2) + 2 * (old.astype(float) - 1)) / 0.25 + 3
    actual = p(src=x, bias=bias, dst=old, src_scale=0.5, weights_scale=scales, src_zero_point=4)
    np.testing.assert_array_equal(actual.astype(float), stored(exact, dst).astype(float))


def test_int8_accumulates_exactly_in_32_bits():
    x, w = np.full((2, 1001), 255, "uint8"), np.full((3, 1001), -127, "int8")
    bias = np.array([0, 2, -(2**31)], "int32")
    assert px.inner_product(Desc.of(x), Desc.of(w), bias, "int32")(x, w)[0].tolist() == [-32417385, -32417383, -(2**31)]


@pytest.mark.parametrize(("dst", "zero"), [("uint8", 7), ("uint8", 128), ("int8", -3)])
@pytest.mark.parametrize("scale", [4.0, ()])
@pytest.mark.parametrize("groups", [1, 12])
def test_an_int8_result_rounds_after_its_zero_point_is_added(dst, zero, scale, groups):
    x, w, bias = whole(2, 12, 5, 5, dtype="int8"), whole(12, 12 // groups, 1, 1, dtype="int8"), whole(12)
    options = {"scales": {"src": 2.0, "dst": scale}, "zero_points": {"dst": zero}}
    p = px.convolution(Desc.of(x), w, bias, dst, groups=groups, post_ops=[px.Eltwise("clip", -10, 34)], **options)
    sums = np.einsum("nchw,oc->nohw", x + 0.0, w[:, :, 0, 0] * (1 if groups == 1 else np.eye(12)))
    exact = np.clip(2 * sums + bias[:, None, None], -10, 34) / (scale or -4) + zero
    np.testing.assert_array_equal(p(x) if scale else p(x, dst_scale=-4.0), stored(exact, dst))
    assert ("depthwise int8" in p.implementation()) == (groups > 1)
    assert "+Quantize" in p.implementation()


@pytest.mark.parametrize(("src", "weights"), [("float32", "int8"), ("uint8", "uint8"), ("float32", "int4")])
def test_scales_in_groups_along_the_summed_axis(src, weights):
    x, w = whole(3, 64, dtype=src, low=0), whole(64, 21, dtype=as_dtype(weights), low=0)
    scales, zeros = 2.0 ** whole(4, 21), whole(4, 21, dtype=w.dtype, low=0)
    exact = x @ ((w.astype(float) - zeros.astype(float).repeat(16, 0)) * scales.repeat(16, 0))
    for create, arranged in [(px.matmul, np.asarray), (px.inner_product, np.transpose)]:
        options = {"dst": "float32", "group_size": 16, "zero_points": {"weights": arranged(zeros)}}
        constant = create(Desc.of(x), arranged(w), scales={"weights": arranged(scales)}, **options)
        np.testing.assert_allclose(constant(x), exact, atol=1e-5 * abs(exact).max())
        assert "blocks" in constant.implementation()
        varying = create(Desc.of(x), arranged(w), scales={"weights": arranged(scales).shape}, **options)
        np.testing.assert_allclose(varying(x, arranged(scales)), exact, atol=1e-5 * abs(exact).max())


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_convolution_and_inner_product_in_any_layout(layout, dtype):
    x, w, scales = whole(2, 5, 4, 6, dtype=dtype), whole(11, 5, 3, 3, dtype=dtype), 2.0 ** whole(11)
    src, slopes = filled(x, layout), whole(11, 1, 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 2)]), (3, 3), (2, 3))
    exact = np.einsum("nchwyx,ocyx->nohw", windows[:, :, :, ::2].astype(float), w) * scales[:, None, None]
    p = px.convolution(
        src.desc, w, None, "float32", stride=(1, 2), padding=[(1, 0), 2],
        scales={"weights": scales}, post_ops=[px.PRelu(slopes), px.Eltwise("linear", 1, 1)],
    )  # fmt: skip
    result = p(src, px.Memory(p.outputs["dst"]))
    np.testing.assert_array_equal(
        result.storage, filled(np.where(exact > 0, exact, exact * slopes) + 1, layout).storage
    )
    w = whole(3, 5, 4, 6, dtype=dtype)
    np.testing.assert_array_equal(px.inner_product(src.desc, w, None, "int32")(src), np.einsum("nchw,ochw", x + 0.0, w))


@pytest.mark.parametrize("shape", [(), (1, 1, 1), (7,), (5, 1), (3, 1, 1), (3, 1, 7), (3, 5, 1), (3, 5, 7)])
def test_a_binary_post_op_takes_any_broadcast(shape):
    a, b, operand = whole(3, 5, 4), whole(4, 7), np.array(whole(*shape))
    p = px.matmul(a.shape, b, post_ops=[px.Binary("sub", shape), px.Binary("max", shape, name="floor")])
    np.testing.assert_array_equal(p(a, post_op_0=operand, floor=-operand), np.maximum(a @ b - operand, -operand))
    assert p.implementation().count("(") == 1


def test_a_chain_of_32_is_fused():
    a, b, gate, old = whole(9, 4), whole(4, 70), whole(70), whole(9, 70)
    chain, exact = [], (a @ b).astype(float)
    for place in range(8):
        chain += [
            px.Eltwise("linear", 0.5 + place, -place),
            px.Sum(place, place),
            px.Eltwise("clip", -9 - place, 20 + place),
        ]
        chain.append(px.Formula(lambda v, gate: gx.where(v > gate, v, -v), gate=gate) if place else lambda v: v / 2)
        exact = np.clip(exact * (0.5 + place) - place + place * (old - place), -9 - place, 20 + place)
        exact = np.where(exact > gate, exact, -exact) if place else exact / 2
    p = px.matmul(a.shape, b, post_ops=chain)
    np.testing.assert_allclose(p(a, old), exact, 1e-5)
    assert p.implementation().count("(") == 1


def test_select_and_comparisons_as_post_ops():
    x, keep = whole(3, 4), whole(3, 4) % 2 == 0
    chain = [px.Binary("ge", 0), px.Binary("select", (), "other", condition=Desc.of(keep))]
    actual = px.reorder(x.shape, "int8", post_ops=chain)(x, other=-1, other_condition=keep)
    np.testing.assert_array_equal(actual, np.where(keep, x >= 0, -1))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"post_ops": [px.Sum()] * 33}, "up to 32"),
        (
            {"post_ops": [px.Sum(), px.Binary("add", (5,))]},
            r'post-op 1: "post_op_1" of shape \(5,\) does not broadcast',
        ),
        ({"post_ops": [px.Binary("add", (7, 2, 4))]}, "does not broadcast"),
        ({"post_ops": [px.Binary("add", (4,), name="src")]}, 'already has an input "src"'),
        ({"post_ops": [px.Binary("add", (4,), name="dst")]}, '"dst"'),
        ({"post_ops": [px.Eltwise("swoosh")]}, "swoosh"),
        ({"post_ops": [gx.softmax]}, "Softmax, which is not elementwise"),
        ({"post_ops": [lambda v: v + np.ones(4)]}, "named operand"),
        ({"post_ops": ["relu"]}, "expected a post-op"),
        ({"scales": {"bias": 2}}, 'no scale for "bias"'),
        ({"scales": {"weights": (5,)}}, "does not broadcast"),
        ({"group_size": 2}, "group_size 2 does not divide"),
        ({"postops": []}, "no option 'postops'"),
        ({"dst": Desc((2, 5))}, r"the result has shape \(2, 4\)"),
    ],
)
def test_the_query_says_why_not(options, reason):
    assert px.why_unsupported(px.matmul, (2, 3), (3, 4), post_ops=[px.Sum()] * 32) is None
    with pytest.raises(gx.Error, match=reason) as error:
        px.matmul((2, 3), (3, 4), **options)
    assert px.why_unsupported(px.matmul, (2, 3), (3, 4), **options) == str(error.value)


def test_backward_forms_take_only_what_they_need():
    x, w, g = whole(5, 4), whole(3, 4), whole(5, 3)
    forward = px.inner_product(("batch", 4), w.shape, (3,))
    np.testing.assert_array_equal(forward.backward()(weights=w, diff_dst=g), g @ w)
    assert list(forward.backward().inputs) == ["weights", "diff_dst"]
    diff_weights, diff_bias = forward.backward("weights", "bias")(src=x, diff_dst=g)
    np.testing.assert_array_equal(diff_weights, g.T @ x)
    np.testing.assert_array_equal(diff_bias, g.sum(0))


@pytest.mark.parametrize("length", [7, 8])
def test_deconvolution_is_the_backward_form_of_convolution(length):
    x, w, g = whole(2, 4, length), whole(6, 2, 3), whole(2, 6, 3)
    backward = px.convolution((2, 4, "length"), w, stride=2, groups=2).backward()
    deconvolution = px.deconvolution(g.shape, w, stride=2, groups=2, output_padding=length - 7)
    np.testing.assert_array_equal(backward(x, g), deconvolution(g))
    with pytest.raises(gx.Error, match="length"):
        backward(x, whole(2, 6, 4))
