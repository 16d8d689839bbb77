"""The promise of "float32", output by output, and what "fast" keeps of it."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphexec as gx
from graphexec.opencl.engine import engine_named
from tests.kernels.harness import normal, relative_error, run, whole_numbers

pytestmark = pytest.mark.usefixtures("on_opencl")

BOUND = 5e-5  # of the sum of the magnitudes of an output's terms
ROWS, DEPTH, COLUMNS = 70, 200, 136


def chosen(shape, share):
    return np.random.default_rng(5).random(shape) < share


def uneven(count):
    return np.random.default_rng(6).permutation(np.logspace(-12, 12, count))


def one_hot(count, length):
    return np.eye(length, dtype="f")[np.arange(count) * 7 % length]


def distances(shape):
    return np.abs(np.arange(shape[0])[:, None] - np.linspace(0, shape[0], shape[1]))


STRUCTURED_WEIGHTS = {
    "sparse": lambda w: w * chosen(w.shape, 0.03),
    "banded": lambda w: np.maximum(1 - distances(w.shape) / 3.3, 0),
    "peaked": lambda w: w * np.exp(-distances(w.shape)),
    "whole": lambda w: np.rint(w * 3000),
}
WEIGHTS = STRUCTURED_WEIGHTS | {
    "dense": lambda w: w,
    "heavy-tailed": lambda w: w**5,
    "positive": np.abs,
    "uneven rows": lambda w: w * uneven(len(w))[:, None],
    "uneven columns": lambda w: w * uneven(w.shape[1]),
    "bfloat16": lambda w: w.astype(ml_dtypes.bfloat16),
    "float16": lambda w: w.astype(np.float16),
}
INPUTS = {
    "rectified": lambda x: np.maximum(x, 0),
    "offset": lambda x: x + 1000,
    "one-hot": lambda x: one_hot(*x.shape),
    "sparse": lambda x: x * chosen(x.shape, 0.02),
    "uneven channels": lambda x: x * uneven(x.shape[1]),
    "uneven positions": lambda x: x * uneven(len(x))[:, None],
    "holes": lambda x: x * (np.arange(len(x)) % 35 < 10)[:, None],
    "fills": lambda x: np.where((np.arange(len(x)) < 20)[:, None], 1e20, x),
    "spikes": lambda x: np.where(chosen(x.shape, 0.003), 1e9, x),
    "whole": lambda x: np.rint(x * 500),
}


def all_inputs(rows, depth):
    return np.stack([make(normal(0, rows, depth)) for make in INPUTS.values()]).astype("f")


def assert_within_bound(actual, x, w):
    x, w = x.astype(float), w.astype(float)
    excess = np.abs(actual - x @ w) - BOUND * (np.abs(x) @ np.abs(w)) - np.finfo("f").tiny
    assert [kind for kind, own in zip(INPUTS, excess, strict=True) if not (own <= 0).all()] == []


CASES = [("float32", kind) for kind in WEIGHTS] + [("fast", kind) for kind in STRUCTURED_WEIGHTS]


@pytest.mark.parametrize(("precision", "kind"), CASES)
def test_a_product_is_as_accurate_as_its_own_terms(precision, kind):
    x, w = all_inputs(ROWS, DEPTH), WEIGHTS[kind](normal(1, DEPTH, COLUMNS)).astype("f")
    assert_within_bound(run(lambda x: x @ w, x, precision=precision), x, w)
    assert_within_bound(run(gx.matmul, x, w, precision=precision), x, w)


@pytest.mark.parametrize(("precision", "kind"), CASES)
def test_a_convolution_is_as_accurate_as_its_own_terms(precision, kind):
    x, w = all_inputs(100, 20).reshape(-1, 10, 10, 20), WEIGHTS[kind](normal(1, 9 * 20, 72)).astype("f")
    filters = w.reshape(3, 3, 20, 72).transpose(3, 2, 0, 1)
    y = run(
        lambda x: gx.transpose(gx.conv2d(gx.transpose(x, (0, 3, 1, 2)), filters), (0, 2, 3, 1)), x, precision=precision
    )
    windows = sliding_window_view(x, (3, 3, 20), (1, 2, 3))
    assert_within_bound(y.reshape(len(x), 64, 72), windows.reshape(len(x), 64, -1), w)


@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_selections_are_exact(precision):
    x, pick = all_inputs(ROWS, DEPTH), one_hot(COLUMNS, DEPTH).T.copy()
    x[0, 0] = np.finfo("f").max
    expected = x[..., pick.argmax(0)]
    np.testing.assert_array_equal(run(lambda x: x @ pick, x, precision=precision), expected)
    np.testing.assert_array_equal(run(gx.matmul, x, pick, precision=precision), expected)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_one_hot_rows_are_exact(kind):
    x, w = one_hot(ROWS, DEPTH), WEIGHTS[kind](normal(1, DEPTH, COLUMNS)).astype("f")
    w[np.abs(w) < 2.0**-100] = 0  # the last bits of these are denormal
    np.testing.assert_array_equal(run(lambda x: x @ w, x), w[x.argmax(1)])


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


LONG_SUMS = {
    "product": lambda x: gx.reshape(x, (2, -1)) @ np.full((x.size // 2, 3), 0.7, "f"),
    "depthwise": lambda x: gx.conv2d(x, np.full((8, 1, 160, 160), 0.7, "f"), groups=8),
    "pool": lambda x: gx.avg_pool2d(x, 159, 1),
    "running": lambda x: gx.cumsum(gx.reshape(x, (-1,)), 0),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_of_equal_terms_do_not_drift(monkeypatch, name):
    monkeypatch.setattr(engine_named("opencl"), "units", 1)  # so that nothing is split for the sake of speed
    x = np.full((1, 8, 160, 160), 1.1, "f")
    terms = {"product": 0.7 * x.size / 2, "depthwise": 0.7 * 160**2, "pool": 1, "running": np.arange(1, x.size + 1)}
    np.testing.assert_allclose(run(LONG_SUMS[name], x) / terms[name], 1.1, rtol=BOUND)


def test_fast_follows_rows_that_grow_or_shrink_along_their_depth():
    ramp = np.logspace(-18, 18, 1000, dtype="f")
    x, w = normal(0, 40, 1000) * np.stack([ramp, ramp[::-1], np.ones_like(ramp), ramp**0.1] * 10), normal(1, 1000, 72)
    x[4, :700] = 0
    assert relative_error(run(lambda x: x @ w, x, precision="fast"), x.astype(float) @ w, 1).max() < 1e-3
