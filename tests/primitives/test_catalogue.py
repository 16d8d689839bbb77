"""The sum, and the primitives that have no file of their own here, against NumPy."""

import numpy as np
import pytest

import graphexec as gx
from graphexec import primitives as px
from graphexec.ir.dtypes import as_dtype
from graphexec.primitives import Desc
from tests.primitives.test_execution import whole
from tests.primitives.test_memory import filled

X = np.random.default_rng(0).standard_normal((2, 6, 4, 6), "float32")
C, ROW = 1 + X[0, :, :1, :1] ** 2, X[0, 0, 0]


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c"])
def test_sum_of_mixed_dtypes_and_layouts_into_a_source(layout):
    arrays, factors = [whole(2, 5, 3, 4) * n for n in (1, 2, -1, 3)], [1, 0.5, 2, -1]
    forms = [("nchw", "int8"), ("nChw16c", as_dtype("bfloat16")), (layout, "float32"), ("nhwc", "float16")]
    sources = [filled(array, *form) for array, form in zip(arrays, forms, strict=True)]
    p = px.sum([source.desc for source in sources], factors, sources[2].desc)
    expected = filled(sum(factor * array for factor, array in zip(factors, arrays, strict=True)), layout)
    np.testing.assert_array_equal(p(*sources, dst=sources[2]).storage, expected.storage)


@pytest.mark.parametrize("count", [1, 8, 32])
def test_sum_is_one_pass(count):
    p, x = px.sum([(100,)] * count, [n + 0.5 for n in range(count)]), whole(100)
    np.testing.assert_array_equal(p(*[x] * count), x * count**2 / 2)
    assert p.implementation().count("(") == 1


BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
BINARY |= {
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}


@pytest.mark.parametrize("algorithm", BINARY)
def test_binary_integers_saturate_and_lose_no_bits(algorithm):
    a, b = np.array([[2**31 - 1], [2**24 + 1], [-7]], "int32"), np.array([1, 2**24, -(2**31)], "int32")
    expected = np.clip(BINARY[algorithm](a.astype("int64"), b).astype("int64"), -(2**31), 2**31 - 1).astype("int32")
    np.testing.assert_array_equal(px.binary(algorithm, Desc.of(a), Desc.of(b))(a, b), expected, strict=True)


def normalised(x, axes, centred=True):
    x = x - x.mean(axes, keepdims=True) * centred
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


def windows(x, sizes, axes):
    return np.lib.stride_tricks.sliding_window_view(x, sizes, axes)


PADDED = np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
POOLED = windows(PADDED, (3, 3), (2, 3))[:, :, ::2, ::2]
ACROSS = windows(np.pad(X, [(0, 0), (1, 1), (0, 0), (0, 0)]), 3, 1)
POOL = {"kernel": 3, "stride": 2, "padding": 1}
CASES = {
    "div": (lambda src: px.binary("div", src, C, scales={"src_0": 2}), 2 * X / C),
    "select": (lambda src: px.binary("select", src, ROW, condition=C > 1.5), np.where(C > 1.5, X, ROW)),
    "prelu": (lambda src: px.prelu(src, C), np.where(X > 0, X, X * C)),
    "softmax": (lambda src: px.softmax(src, axis=1), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    "log softmax": (lambda src: px.softmax(src, log=True), X - np.log(np.exp(X).sum(-1, keepdims=True))),
    "batch_norm": (lambda src: px.batch_norm(src, *[C.ravel()] * 4, eps=0), (X - C) * np.sqrt(C) + C),
    "layer_norm": (lambda src: px.layer_norm(src, ROW, ROW), normalised(X, -1) * ROW + ROW),
    "given statistics": (lambda src: px.layer_norm(src, mean=X.mean(-1), variance=X.var(-1)), normalised(X, -1)),
    "rms_norm": (lambda src: px.rms_norm(src, ROW), normalised(X, -1, False) * ROW),
    "group_norm": (
        lambda src: px.group_norm(src, C.ravel(), groups=2),
        normalised(X.reshape(4, -1), 1).reshape(X.shape) * C,
    ),
    "lrn": (lambda src: px.lrn(src, size=3, alpha=2), X / (1 + 2 * (ACROSS**2).mean(-1)) ** 0.75),
    "lrn within": (
        lambda src: px.lrn(src, size=3, alpha=9, beta=1, within_channel=True),
        X / (1 + np.nansum(windows(PADDED, (3, 3), (2, 3)) ** 2, (-1, -2))),
    ),
    "max": (lambda src: px.pooling("max", src, **POOL), np.nanmax(POOLED, (-1, -2))),
    "avg without": (lambda src: px.pooling("avg_exclude_padding", src, **POOL), np.nanmean(POOLED, (-1, -2))),
    "avg with": (lambda src: px.pooling("avg_include_padding", src, **POOL), np.nansum(POOLED, (-1, -2)) / 9),
    "mean": (lambda src: px.reduction("mean", src, axes=(0, 2)), X.mean((0, 2), keepdims=True)),
    "mul": (lambda src: px.reduction("mul", src, axes=1), X.prod(1, keepdims=True)),
    "norm": (
        lambda src: px.reduction("norm_lp_max", src, axes=3, eps=6),
        np.maximum((X * X).sum(3, keepdims=True), 6) ** 0.5,
    ),
    "power": (lambda src: px.reduction("norm_lp_power_p_sum", src, p=3, eps=1), (abs(X) ** 3).sum(keepdims=True) + 1),
    "nearest": (lambda src: px.resampling("nearest", src, size=(8, 2)), X.repeat(2, 2)[..., 1::3]),
    "linear": (lambda src: px.resampling("linear", src, size=(4, 3)), (X[..., ::2] + X[..., 1::2]) / 2),
    "shuffle": (lambda src: px.shuffle(src, groups=2), X[:, [0, 3, 1, 4, 2, 5]]),
    "concat": (lambda src: px.concat([src, X[:, :1]], scales={"src_1": 2}), np.concatenate([X, 2 * X[:, :1]], 1)),
}


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("case", CASES)
def test_in_every_layout(case, layout):
    create, expected = CASES[case]
    src = filled(X, layout)
    p = create(src.desc)
    dst = px.Memory(p.outputs["dst"])
    dst.storage[...] = np.nan
    np.testing.assert_allclose(p(src, dst).storage, filled(expected, layout).storage, 1e-5, 1e-5)


@pytest.mark.parametrize("case", CASES)
def test_backward_data_against_finite_differences(case):
    x, p = X.astype(float), CASES[case][0](Desc(X.shape, "float64", "nChw4c"))
    name, step, upstream = next(iter(p.inputs)), 1e-6 * np.cos(7 * x), np.cos(CASES[case][1], dtype=float)
    change = np.subtract(*(p(filled(x + sign * step, "nChw4c")) for sign in (1, -1))) / 2
    known = {name: filled(x, "nChw4c"), "diff_dst": filled(upstream, "nChw4c")}
    gradient = p.backward()(**{name: known[name] for name in p.backward().inputs})
    assert np.sum(np.asarray(gradient) * step) == pytest.approx(np.sum(change * upstream), 1e-5)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_batch_norm_gives_its_statistics(layout):
    dst, mean, variance = px.batch_norm(Desc(X.shape, layout=layout))(X)
    np.testing.assert_allclose(dst, normalised(X, (0, 2, 3)), 1e-5, 1e-5)
    np.testing.assert_allclose([mean, variance], [X.mean((0, 2, 3)), X.var((0, 2, 3))], 1e-5, 1e-6)


def test_rnn_in_both_directions():
    x, w, r, state = X[0], X[1, :2, :3], X[1, :2, :3, :3], X[0, :2, :, :3]
    dst, final = px.rnn("rnn", ("steps", 4, 6), w, r, src_iter=state.shape, direction="bidirectional")(x, state)
    for direction, hidden in enumerate(state):
        for step in range(6)[:: 1 - 2 * direction]:
            hidden = np.tanh(x[step] @ w[direction].T + hidden @ r[direction].T)
            np.testing.assert_allclose(dst[step, :, 3 * direction :][:, :3], hidden, 1e-4, 1e-4)
        np.testing.assert_allclose(final[direction], hidden, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("cell", "gates", "expected"), [("gru", 3, [0.5, 0.5]), ("lstm", 4, [np.tanh(1) / 2] * 2 + [1])]
)
def test_gated_cells_with_every_gate_half_open(cell, gates, expected):
    weights, ones = np.zeros((1, gates, 1), "float32"), np.ones((1, 1, 1), "float32")
    p = px.rnn(cell, ones.shape, weights, weights, None, ones, 2 * ones if cell == "lstm" else None)
    assert [output.item() for output in p(ones)] == pytest.approx(expected)


@pytest.mark.parametrize("log", [False, True])
def test_softmax_backward_from_the_result(log):
    y, g = px.softmax(X.shape, axis=1, log=log)(X), np.cos(X)
    expected = g - np.exp(y) * g.sum(1, keepdims=True) if log else y * (g - (g * y).sum(1, keepdims=True))
    np.testing.assert_allclose(px.softmax_backward(X.shape, axis=1, log=log)(y, g, g), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("norm", [px.batch_norm, px.layer_norm])
def test_a_norm_takes_its_arguments_in_the_order_of_its_signature(norm):
    assert list(norm((3, 3), (3,), (3,), (3,), (3,)).inputs) == ["src", "scale", "shift", "mean", "variance"]


def test_a_sum_of_mixed_dtypes_and_orders_is_one_pass():
    shape, kinds = (2, 20, 5, 7), [("int8", "nhwc"), ("float16", "nchw"), ("float32", "chwn"), ("float32", "nhwc")]
    primitive = px.sum([px.Desc(shape, *kind) for kind in kinds], [1, 2, 3, 4], "float32")
    terms = [np.random.default_rng(seed).integers(-9, 9, shape).astype(kinds[seed][0]) for seed in range(4)]
    assert primitive.implementation().count("(") == 1
    np.testing.assert_array_equal(primitive(*terms), terms[0] + 2 * terms[1] + 3 * terms[2] + 4 * terms[3])


@pytest.mark.parametrize(
    "create",
    [
        lambda src: px.pooling("max", src, kernel=2, post_ops=[px.Eltwise("exp")]),
        lambda src: px.resampling("linear", src, size=(9, 4), post_ops=[px.Eltwise("exp")]),
        lambda src: px.concat([src, src], axis=2),
    ],
)
def test_blocks_of_channels_are_read_as_they_lie(create):
    x = np.random.default_rng(0).standard_normal((2, 11, 6, 6), "float32")
    blocked = px.reorder(x.shape, px.Desc(x.shape, "float32", "nChw8c"))(x)
    blocked.storage[:, 1, :, :, 3:] = np.nan
    primitive, plain = create(blocked.desc), create(x.shape)
    result = primitive(*[blocked] * len(plain.inputs))
    assert "Reshape" not in primitive.implementation()
    assert not result.storage[:, 1, :, :, 3:].any()
    np.testing.assert_allclose(result, plain(*[x] * len(plain.inputs)), 1e-6)


def test_dst_may_give_the_axes_or_the_size():
    x = np.ones((2, 3, 4, 5), "float32")
    np.testing.assert_array_equal(px.reduction("sum", x.shape, (2, 1, 4, 1))(x), np.full((2, 1, 4, 1), 15))
    np.testing.assert_array_equal(px.resampling("nearest", x.shape, (2, 3, 7, 2))(x), np.ones((2, 3, 7, 2)))
    with pytest.raises(gx.Error, match="needs a size"):
        px.resampling("nearest", x.shape)


def test_a_norm_stores_any_dtype_itself():
    x = np.random.default_rng(0).standard_normal((50, 37), "float32")
    primitive = px.softmax(x.shape, "uint8", scales={"dst": 1 / 256})
    assert primitive.implementation().count("(") == 1
    np.testing.assert_array_equal(primitive(x), np.rint(px.softmax(x.shape)(x) * 256))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("norm", [px.batch_norm, lambda *tensors: px.group_norm(*tensors, groups=4)])
def test_the_gradients_of_a_norm_need_no_temporary_image(norm, layout):
    src = Desc((2, 16, 64, 64), "float32", layout)
    assert norm(src, (16,), (16,)).backward("src", "scale", "shift").scratchpad_size() < src.nbytes // 4


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("batch", [2, "batch"])
def test_a_workspace_stands_in_for_the_source(batch, layout):
    src, window = Desc((batch, *X.shape[1:]), "float32", layout), {"kernel": 3, "stride": 2, "padding": 1}
    plain, keeping = px.pooling("max", src, **window), px.pooling("max", src, **window, workspace=True)
    dst, workspace = keeping(X)
    np.testing.assert_array_equal(dst, plain(X))
    assert list(keeping.backward().inputs) == ["workspace", "diff_dst"]
    np.testing.assert_allclose(keeping.backward()(workspace, dst), plain.backward()(X, dst), 1e-6)
    with pytest.raises(gx.Error):
        keeping.backward()(workspace + 1000, dst)
    with pytest.raises(gx.Error, match="hold a pixel"):
        px.pooling("max", src, kernel=2, padding=2, workspace=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("batch", [3, "batch"])
@pytest.mark.parametrize(("cell", "gates"), [("rnn", 1), ("gru", 3), ("lstm", 4)])
def test_a_workspace_spares_a_recurrence_its_forward_pass(cell, gates, batch, dtype):
    shapes = [(4, 3, 5), (2, gates * 7, 5), (2, gates * 7, 7), (2, gates * 14), (2, 3, 7)]
    arrays = [np.random.default_rng(seed).standard_normal(shape).astype(dtype) / 2 for seed, shape in enumerate(shapes)]
    described = [Desc(shape, dtype) for shape in [(4, batch, 5), *shapes[1:-1], (2, batch, 7)]]
    options = {"direction": "bidirectional", "linear_before_reset": cell == "gru"}
    plain, keeping = px.rnn(cell, *described, **options), px.rnn(cell, *described, **options, workspace=True)
    *results, workspace = keeping(*arrays)
    np.testing.assert_equal(results, plain(*arrays))
    given = dict(zip(plain.inputs, arrays, strict=True)) | {"diff_dst": results[0]}
    backward = keeping.backward(*plain.inputs)
    np.testing.assert_equal(backward(**given, workspace=workspace), plain.backward(*plain.inputs)(**given))
    assert "workspace" in backward.inputs and not {"bias", "src_iter"} & set(backward.inputs)


def test_an_unusual_recurrence_has_no_workspace():
    with pytest.raises(gx.Error, match="linear_before_reset"):
        px.rnn("gru", (4, 3, 5), (1, 21, 5), (1, 21, 7), workspace=True)


@pytest.mark.parametrize("shape", [(0, 16, 8, 8), (1, 4, 8, 8), (2, 16, 3, 3)])
def test_the_gradients_of_an_nchw_norm_that_has_no_kernel_of_its_own(shape):
    src, upstream = np.random.default_rng(0).standard_normal((2, *shape), "float32")
    scale = np.arange(shape[1], dtype="float32")
    nchw, nhwc = (
        px.group_norm(Desc(shape, "float32", layout), scale.shape, scale.shape, groups=2).backward("src", "scale")
        for layout in ("nchw", "nhwc")
    )
    given = {"src": src, "scale": scale, "diff_dst": upstream}
    for found, expected in zip(nchw(**given), nhwc(**given), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
