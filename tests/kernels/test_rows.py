"""Norms, reductions, attention and rotary embedding."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.attention import Attention, Rotary
from graphexec.ops.reductions import reduce
from tests.kernels.harness import check, normal, run, whole_numbers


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


def masks(batch, heads, queries, keys):
    lengths = np.linspace(keys, 1, batch).astype(int)[:, None, None, None]
    yield ()
    yield (np.where(np.arange(keys) < lengths, 0, np.finfo("f").min).astype("f"),)
    yield (np.where(np.tri(queries, keys, keys - queries), 0, -np.inf).astype("f"),)
    yield (normal(5, heads, queries, keys),)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 3e-6), ("fast", 2e-3)])
@pytest.mark.parametrize(
    ("heads", "shared", "queries", "keys", "depth", "width"),
    [(1, 1, 1, 1, 1, 1), (6, 2, 1, 401, 64, 64), (2, 2, 3, 19, 20, 5), (4, 2, 45, 45, 32, 48), (1, 1, 70, 800, 64, 64)],
)
def test_attention(heads, shared, queries, keys, depth, width, precision, tolerance):
    q, k, v = normal(0, 2, heads, queries, depth), normal(1, 2, shared, keys, depth), normal(2, 2, shared, keys, width)
    for mask in masks(2, heads, queries, keys):
        check(Attention(depth**-0.5), q, k, v, *mask, tolerance=tolerance, precision=precision)


@pytest.mark.parametrize("nan_to_zero", [False, True])
@pytest.mark.parametrize("masked", [-np.inf, np.finfo("f").min])
def test_attention_with_every_key_masked(masked, nan_to_zero):
    q, k, v = (normal(seed, 1, 2, 40, 16) for seed in range(3))
    mask = np.where(np.tri(40, 40, -3), 0, masked).astype("f")
    check(Attention(0.25, nan_to_zero), q, k, v, mask, tolerance=3e-6)


@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_attention_keeps_nan_to_its_head_and_query(precision):
    q, k, v = (normal(seed, 1, 3, 70, 64) for seed in range(3))
    q[0, 0, 5, 1], v[0, 1, 9, 2] = np.nan, np.nan
    check(Attention(0.125), q, k, v, tolerance=2e-3, precision=precision)


def test_attention_does_not_depend_on_the_thread_count():
    q, k, v = (normal(seed, 2, 3, 100, 32) for seed in range(3))
    np.testing.assert_array_equal(*(run(Attention(0.2), q, k, v, threads=n) for n in (1, 5)))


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
