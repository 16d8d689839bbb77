"""The promise of "float32", output by output, and what "fast" keeps of it."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.opencl.engine import TensorCores, engine_named
from graphexec.ops.attention import Attention
from tests.accuracy.kinds import STRUCTURED_WEIGHTS, WEIGHTS
from tests.accuracy.test_promise import BOUND, SAME, Layer, assert_promise_kept, patches, rng  # noqa: F401
from tests.kernels.harness import implementations, normal, relative_error, run, whole_numbers

# ruff: noqa: F811  # `rng` is a fixture

pytestmark = pytest.mark.usefixtures("on_opencl")

ROWS, DEPTH, COLUMNS = 70, 200, 136
LAYERS = {
    "product": Layer("gemm", (), (37,), 768, 100),
    "weights that vary": Layer("gemm", (), (37,), 300, 70, constant=False),
    "convolution": Layer("convolution", (SAME, SAME), (9, 11), 20, 40),
}
on_each_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
CASES = [("float32", kind) for kind in WEIGHTS] + [("fast", kind) for kind in STRUCTURED_WEIGHTS]


def one_hot(count, length):
    return np.eye(length, dtype="f")[np.arange(count) * 7 % length]


@on_each_layer
@pytest.mark.parametrize(("precision", "kind"), CASES)
def test_each_output_is_as_accurate_as_its_own_terms(layer, precision, kind, rng):
    x, w = layer.inputs(rng), layer.weights(WEIGHTS[kind], rng)
    assert_promise_kept(layer.call(run, x, w, precision=precision), patches(x, layer.window), w)


@on_each_layer
@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_selections_are_exact(layer, precision, rng):
    x, w = layer.inputs(rng), layer.weights(WEIGHTS["dense"], rng)
    x.flat[0] = np.finfo("f").max / 8
    picked = rng.integers(len(w), size=layer.columns // 2)
    w[:, ::2] = np.eye(len(w))[:, picked]
    y = layer.call(run, x, w, precision=precision)
    np.testing.assert_array_equal(y[..., ::2], patches(x, layer.window)[..., picked])


@pytest.mark.parametrize("kind", WEIGHTS)
def test_one_hot_rows_are_exact(kind, rng):
    x, w = one_hot(ROWS, 768), LAYERS["product"].weights(WEIGHTS[kind], rng)
    np.testing.assert_array_equal(run(lambda x: x @ w, x), w[x.argmax(1)])


@pytest.mark.parametrize(
    ("precision", "kind", "format_"),
    [
        ("fast", "dense", "float16"),
        ("fast", "banded", "bfloat16x3"),
        ("float32", "dense", "float16x3"),
        ("float32", "pruned", "bfloat16x3"),
        ("float32", "float16", "bfloat16x2"),
        ("float32", "bfloat16", "bfloat16x1"),
    ],
)
def test_weights_take_no_more_planes_than_they_need(precision, kind, format_, rng):
    engine = engine_named("opencl")
    if engine.tensor_cores < TensorCores.AMPERE or not engine.is_for_servers:
        pytest.skip("the device does not use tensor cores for every format")
    layer = LAYERS["product"]
    steps = layer.call(implementations, layer.inputs(rng), layer.weights(WEIGHTS[kind], rng), precision=precision)
    assert steps[0] == f"gemm {format_}"


@pytest.mark.parametrize("precision", ["float32", "fast"])
@pytest.mark.parametrize("bits", [1, 4, 8, 9, 11, 13, 17, 21])
def test_sums_of_whole_numbers_are_exact_however_they_share_the_bits(bits, precision):
    x = whole_numbers(0, ROWS, DEPTH, limit=2**bits - 1) * (np.arange(DEPTH) % 50 == np.arange(ROWS)[:, None] % 50)
    w = whole_numbers(1, DEPTH, COLUMNS, limit=2 ** (22 - bits) - 1)
    np.testing.assert_array_equal(run(lambda x: x @ w, x, precision=precision), x.astype(float) @ w)


@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_a_flat_region_stays_flat(precision):
    x, filters = normal(0, 1, 32, 20, 20), normal(1, 48, 32, 3, 3)
    x[..., 5:, 3:] = normal(2, 32, 1, 1)
    flat = run(lambda x: gx.conv2d(x, filters), x, precision=precision)[..., 5:, 3:]
    assert (flat == flat[..., :1, :1]).all()


@pytest.mark.parametrize(("heads", "queries", "keys"), [(2, 3, 900), (4, 50, 70), (40, 250, 42)])
def test_attention_that_sees_one_key_selects_its_value(heads, queries, keys):
    q, k, v = normal(0, 1, heads, queries, 16), normal(1, 1, heads, keys, 16), normal(2, 1, heads, keys, 24)
    seen = one_hot(queries, keys)
    mask = np.where(seen, 0, -np.inf).astype("f")
    np.testing.assert_array_equal(run(Attention(0.25), q, k, v, mask), v[:, :, seen.argmax(1)])
    v[:, :, ~seen.any(0)] = np.nan
    np.testing.assert_allclose(run(Attention(0.25), q, k, v, mask), v[:, :, seen.argmax(1)], rtol=1e-5)


@pytest.mark.parametrize(("queries", "keys"), [(2, 900), (200, 2), (200, 200)])
def test_attention_is_about_as_accurate_as_numpy_in_float32(queries, keys):
    q, k, v = (2 * normal(seed, 1, 3, count, 32) for seed, count in enumerate([queries, keys, keys]))
    (exact,) = Attention(0.25).evaluate(*(x.astype(float) for x in (q, k, v)))
    (plain,) = Attention(0.25).evaluate(q, k, v)
    assert relative_error(run(Attention(0.25), q, k, v), exact) < 2 * relative_error(plain, exact)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("fast", 5e-3)])
@pytest.mark.parametrize(
    ("queries", "depth", "features"), [(50, 24, 36), (150, 64, 64), (150, 128, 128), (150, 80, 12)]
)
def test_attention_whose_warps_share_keys_that_only_some_see(
    monkeypatch, precision, tolerance, queries, depth, features
):
    monkeypatch.setattr(engine_named("opencl"), "units", 1)  # so that few rows fill the device
    q, k, v = normal(0, 1, 2, queries, depth), normal(1, 1, 2, 203, depth), normal(2, 1, 2, 203, features)
    ends = np.arange(queries)[:, None] + 50
    starts = np.maximum(ends - 60, 0)
    attention = Attention(depth**-0.5, optional=("starts", "ends"))
    (expected,) = attention.evaluate(*(x.astype(float) for x in (q, k, v)), starts, ends)
    v[:, :, 90] = expected[:, :, ((starts <= 90) & (ends > 90)).ravel()] = np.nan
    np.testing.assert_allclose(run(attention, q, k, v, starts, ends, precision=precision), expected, atol=tolerance)


LONG_SUMS = {
    "product": lambda x: gx.reshape(x, (2, -1)) @ np.full((x.size // 2, 3), 0.7, "f"),
    "depthwise": lambda x: gx.conv2d(x, np.full((8, 1, 160, 160), 0.7, "f"), groups=8),
    "pool": lambda x: gx.avg_pool2d(x, 159, 1),
    "cumsum": lambda x: gx.cumsum(gx.reshape(x, (-1,)), 0),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_of_equal_terms_do_not_drift(monkeypatch, name):
    monkeypatch.setattr(engine_named("opencl"), "units", 1)  # so that nothing is split for the sake of speed
    x = np.full((1, 8, 160, 160), 1.1, "f")
    terms = {"product": 0.7 * x.size / 2, "depthwise": 0.7 * 160**2, "pool": 1, "cumsum": np.arange(1, x.size + 1)}
    np.testing.assert_allclose(run(LONG_SUMS[name], x) / terms[name], 1.1, rtol=BOUND)


def test_fast_follows_rows_that_grow_or_shrink_along_their_depth():
    ramp = np.logspace(-18, 18, 1000, dtype="f")
    x, w = normal(0, 40, 1000) * np.stack([ramp, ramp[::-1], np.ones_like(ramp), ramp**0.1] * 10), normal(1, 1000, 72)
    x[4, :700] = 0
    assert relative_error(run(lambda x: x @ w, x, precision="fast"), x.astype(float) @ w, 1).max() < 1e-3


@pytest.mark.parametrize("weight", [0, 1e-12, 1e-3])
def test_fast_is_not_misled_by_a_huge_feature_that_meets_slight_weights(weight):
    x, w = normal(0, ROWS, DEPTH), normal(1, DEPTH, COLUMNS)
    x[:, 3] *= 1e12
    w[3] *= weight
    assert relative_error(run(lambda x: x @ w, x, precision="fast"), x.astype(float) @ w, 1).max() < 1e-3
