"""Norms, reductions, attention and rotary embedding."""

import ml_dtypes
import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.attention import Rotary
from graphexec.ops.reductions import reduce
from tests.kernels import harness
from tests.kernels.harness import check, implementations, normal, run, whole_numbers


@pytest.mark.parametrize("shape", [(0, 4), (3, 1), (5, 17), (2, 3, 64), (70, 333)])
def test_norms(shape):
    x, weight = normal(0, *shape) * 5 + 3, normal(1, shape[-1])
    check(lambda x: (gx.softmax(x), gx.log_softmax(x * 30), gx.softmax(x, 0)), x, tolerance=2e-6)
    check(lambda x: gx.layer_norm(x, shape[-1:], weight, weight), x, tolerance=2e-6)
    check(lambda x: gx.tanh(gx.rms_norm(x, shape[-1:], weight)), x, tolerance=2e-6)


def test_softmax_of_special_values():
    x = normal(0, 4, 21)
    x[0], x[1, 3], x[2, 20], x[3, :20] = -np.inf, np.nan, np.inf, -np.inf
    check(gx.softmax, x, tolerance=1e-6)


@pytest.mark.parametrize("kind", ["sum", "mean", "prod", "max", "min"])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)])
def test_reductions(kind, axes):
    for shape in [(3, 5, 70), (2, 0, 3), (1, 1, 1), (2, 300, 3)]:
        x = np.sign(whole_numbers(0, *shape) + 0.5) if kind == "prod" else whole_numbers(0, *shape)
        check(lambda x: reduce(kind, x, axes), x, tolerance=3e-7 * (kind == "mean"))
        check(lambda x: reduce(kind, gx.transpose(x, (2, 0, 1)), axes), x, tolerance=3e-7 * (kind == "mean"))
        if kind != "mean":
            check(lambda x: reduce(kind, x, axes), x.astype(np.int64) * (1 if kind == "prod" else 2**40))


@pytest.mark.parametrize("shape", [(40, 1, 3), (5, 7, 333), (2, 1, 70_001)])
@pytest.mark.parametrize("axes", [2, 0, (0, 2), None])
def test_sums_of_squares(shape, axes):
    check(lambda x: gx.sum(x * x, axes), whole_numbers(0, *shape))
    check(lambda x: gx.mean(x * x, axes), whole_numbers(0, *shape), tolerance=1e-6)


def test_long_reductions_stay_accurate():
    x = np.full((600_001, 2), 0.1, np.float32)
    check(lambda x: (gx.sum(x), gx.mean(x, 0)), x, tolerance=3e-6)


def test_reductions_pass_nan_and_take_booleans():
    x = normal(0, 3, 70)
    x[1, 69] = np.nan
    check(lambda x: (gx.max(x, 1), gx.min(x, 0), gx.max(x > 2, 1), gx.min(x > -2, 0)), x)


@pytest.mark.parametrize("features", [2, 20, 64])
def test_rotary(features):
    x, cos, sin = (
        whole_numbers(0, 2, 5, 3, features),
        whole_numbers(1, 5, features),
        whole_numbers(2, 2, 1, 5, features),
    )
    check(lambda x, cos, sin: Rotary()(gx.swapaxes(x, 1, 2), cos, sin), x, cos, sin)


@pytest.mark.parametrize("columns", [1, 2, 3, 5, 7, 15, 16])
def test_softmax_of_short_rows(columns):
    x = normal(0, 37, columns) * 9
    x[3, 0], x[20, -1], x[21], x[22, 0] = np.nan, np.inf, -np.inf, -np.inf
    check(lambda x, gain: gx.softmax(x) * gain + x, x, normal(1, columns), tolerance=1e-6)


@pytest.mark.parametrize("shape", [(40, 5), (700, 3), (300, 70), (7, 2500), (70, 1100), (1300, 17), (3, 9001)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_reduction_makes_its_own_elements(shape, axis):
    x, y, column = whole_numbers(0, 2, *shape), whole_numbers(1, *shape), whole_numbers(2, shape[0], 1)

    def function(x, y, column):
        return gx.sum((x - column) * y, axis + 1), gx.max(abs(x) + y, axis + 1) * 2, gx.sum(x, axis + 1)

    check(function, x, y, column)
    x = normal(0, 2, *shape)
    np.testing.assert_equal(run(function, x, y, column, threads=1), run(function, x, y, column, threads=5))


@pytest.mark.parametrize("columns", [2, 7, 15])
def test_norms_of_rows_shorter_than_a_vector(columns):
    x = normal(0, 37, columns) * 5
    check(lambda x: (gx.softmax(x), gx.log_softmax(x), gx.rms_norm(x, (columns,))), x, tolerance=2e-6)
    check(lambda x: gx.layer_norm(x, (columns,), eps=1.0), x, tolerance=2e-6)


@pytest.mark.parametrize("shape", [(3, 77, 5), (2, 531, 130), (2, 70, 256), (1, 67, 1100)])
def test_reductions_of_many_rows_at_once(shape):
    x = whole_numbers(0, *shape)
    x[0, 3, 1], x[-1, -1, -1], x[0, 9, 2] = np.nan, np.nan, np.inf
    check(lambda x: tuple(reduce(kind, x, axis) for kind in ("sum", "max", "min") for axis in (1, 2)), x)
    noisy = normal(0, *shape)
    np.testing.assert_array_equal(*(run(lambda x: gx.sum(x, 1), noisy, threads=count) for count in (1, 3)))


def in_every_norm(x):
    rows = gx.moveaxis(x, 1, -1)
    layer = gx.layer_norm(rows, rows.shape[-1:], eps=1.0)
    rms = gx.rms_norm(gx.moveaxis(x + x, 1, -1), rows.shape[-1:])
    return gx.softmax(x * 2, 1), gx.log_softmax(x * 4, 1), gx.moveaxis(layer, -1, 1), gx.moveaxis(rms, -1, 1)


@pytest.mark.parametrize("shape", [(0, 3, 20), (3, 2, 16), (2, 21, 9, 37), (1, 3, 3001), (2, 300, 131)])
def test_norms_of_columns(shape):
    x = normal(0, *shape) * 5 + 3
    x[:1, :, 2] = 0
    check(in_every_norm, x, tolerance=2e-6)
    np.testing.assert_equal(run(in_every_norm, x, threads=1), run(in_every_norm, x, threads=5))


def test_softmax_of_columns_with_special_values_and_post_ops():
    x = normal(0, 2, 5, 900) * 9
    x[0, 0, 3], x[0, -1, 20], x[1, :, 21], x[1, 0, 899] = np.nan, np.inf, -np.inf, -np.inf
    for function in (
        lambda x, gain: gx.softmax(x[..., 1:], 1),
        lambda x, gain: gx.log_softmax(x, 1) + x,
        lambda x, gain: gx.tanh(gx.softmax(x, 1) * gain),
    ):
        if harness.DEVICE == "cpu":
            assert implementations(function, x, normal(1, 5, 1)) == ["column norm"]
        check(function, x, normal(1, 5, 1), tolerance=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(3, 40, 17), (2, 37, 3), (2, 19, 2500)])
@pytest.mark.parametrize("axis", [1, 2])
def test_norms_read_narrow_floats_as_they_lie(shape, axis, dtype):
    def function(x):
        return gx.log_softmax(x[..., 1:].astype("float32"), axis)

    x = (normal(0, *shape) * 5).astype(dtype)
    if harness.DEVICE == "cpu" and (axis == 2 or shape[2] > 16):
        assert len(implementations(function, x)) == 1
    check(function, x, tolerance=2e-6)
    check(lambda x: (function(x), x.astype("float32")), x, tolerance=2e-6)
