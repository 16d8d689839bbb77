"""Products that are large enough for AMX, which multiplies them in slices. Each case says which unit ran it."""

import ml_dtypes
import numpy as np
import pytest

import graphexec as gx
from graphexec._kernels import TIER
from tests.kernels.harness import check, normal, relative_error, run, whole_numbers

FORMATS = {  # the weights' values, the precision, and the largest error of a row
    "bfloat16": (ml_dtypes.bfloat16, "float32", 2e-6),
    "float16": (np.float16, "float32", 2e-6),
    "int16": (np.float32, "fast", 1e-3),
}
SIZES = [(64, 192, 192), (65, 257, 129), (81, 835, 70), (111, 1601, 81)]


@pytest.fixture(autouse=True, params=["amx", "vectors"])
def unit(request):
    if (request.param == "amx") != (TIER.name == "avx512_amx"):
        pytest.skip(f"the {TIER.name} tier does not multiply on {request.param}")


@pytest.fixture(params=FORMATS)
def format_(request):
    return FORMATS[request.param]


def weights(dtype, depth, columns):
    return normal(1, depth, columns).astype(dtype).astype(np.float32)


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_bfloat16_weights_with_an_epilogue(m, k, n):
    w, bias = whole_numbers(0, k, n), whole_numbers(1, n)
    a, residual = whole_numbers(2, m, k, limit=1000), whole_numbers(3, m, n)
    check(lambda a, residual: gx.relu(a @ w + bias + residual), a, residual, tolerance=2e-6)


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_ragged_sizes(format_, m, k, n):
    dtype, precision, limit = format_
    a, w = normal(0, m, k), weights(dtype, k, n)
    assert relative_error(run(lambda a: a @ w, a, precision=precision), a.astype(float) @ w, 1).max() < limit
    check(lambda a: gx.tanh(a @ w / 32) + 1, a, tolerance=4 * limit, precision=precision)


def test_rows_of_any_magnitude_on_any_number_of_threads(format_):
    dtype, precision, limit = format_
    a, w = normal(0, 150, 900), weights(dtype, 900, 70)
    a[[3, 40, 77, 149]] *= np.float32([[1e-33], [1e-20], [1e35], [1e-30]])
    first, second = (run(lambda a: a @ w, a, threads=threads, precision=precision) for threads in (1, 7))
    assert relative_error(first, a.astype(float) @ w, 1).max() < limit
    np.testing.assert_array_equal(first, second)


def test_inf_and_nan_go_where_a_plain_sum_puts_them(format_):
    dtype, precision, limit = format_
    a, w = normal(0, 70, 500), weights(dtype, 500, 130)
    a[1, 3], a[18, 499], a[69, 0], a[69, 1], w[3, 0] = np.inf, np.nan, np.inf, -np.inf, 0
    check(lambda a: a @ w, a, tolerance=limit, precision=precision)
    w[107, 99] = np.inf
    check(lambda a: a @ w, a, tolerance=limit, precision=precision)


def test_features_of_unlike_sizes_beside_an_infinite_row():
    sizes = np.resize(np.float32([1, 1, 1, 30]), 400)
    a, w = normal(0, 70, 400) * sizes, normal(1, 400, 70) / sizes[:, None]
    a[5, 5] = np.inf
    check(lambda a: a @ w, a, tolerance=1e-3, precision="fast")
