"""The kernels that are written once for every element type: reductions, orderings, products and float64's functions."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops import ordering
from graphexec.ops.elementwise import FORMULAS
from graphexec.ops.reductions import reduce
from tests.kernels.harness import check, normal, run, whole_numbers

NUMBERS = ["float32", "float64", "int32", "int64"]


def any_values(dtype, *shape):
    """Integers over their whole range, or floats that are whole, so that sums are exact in any order."""
    if np.dtype(dtype).kind == "f":
        return whole_numbers(0, *shape, limit=99).astype(dtype)
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64", "uint8", "int8", "int16", "uint32"])
@pytest.mark.parametrize("shape", [(300, 3), (3, 1), (130, 37), (9, 2500), (70_001, 2)])
def test_reductions(shape, dtype):
    x = any_values(dtype, *shape)
    check(lambda x: tuple(reduce(kind, x, axis) for kind in ("sum", "max", "min") for axis in (0, 1, None)), x)
    factors = np.sign(x + 0.5) if x.dtype.kind == "f" else x | 1
    check(lambda x: (reduce("prod", x, 0), reduce("prod", x, 1)), factors)


def test_unsigned_totals_are_kept_in_64_bits():
    check(lambda x: (gx.sum(x), gx.prod(x | 1, 1), gx.sum(x, 0).astype(float)), any_values("uint8", 70, 45))


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64", "uint8"])
def test_reducing_nothing_gives_the_identity(dtype):
    kinds = ("sum", "prod", "max", "min")
    check(lambda x: tuple(reduce(kind, y, 1) for kind in kinds for y in (x, x[..., 0])), np.zeros((2, 0, 3), dtype))


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
@pytest.mark.parametrize("shape", [(700, 3), (300, 70), (7, 2500)])
def test_a_reduction_makes_elements_of_any_dtype(shape, dtype):
    def function(x, column):
        return gx.sum((x - column) * x, 0), gx.max(abs(x) + column, 1), gx.any(x > 3, 1), gx.sum(x > 0, 0)

    check(function, whole_numbers(0, *shape).astype(dtype), whole_numbers(1, shape[0], 1).astype(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float64"])
@pytest.mark.parametrize("columns", [3, 17, 128, 1100])
def test_operands_that_repeat_along_rows(columns, dtype):
    def function(x, column):
        return column - x + 1, gx.where(column > 9, column, x), gx.where(x > column, 3, x).astype("float32") ** 0.3

    x = np.abs(whole_numbers(0, 5, columns, limit=20)).astype(dtype)
    check(function, x, x[::-1, 1:2].copy(), tolerance=2e-7)  # one ulp, by which NumPy's own loops differ


def test_float64_keeps_its_digits_and_its_nans():
    x = 1 + normal(0, 5, 70).astype(float) * 1e-12
    x[1, 69] = np.nan
    check(lambda x: (gx.mean(x, 0), gx.mean(x, 1), gx.max(x, 1), gx.min(x, 0), gx.softmax(x)), x, tolerance=1e-15)


@pytest.mark.parametrize(("shape", "axis"), [((5, 100_000), 1), ((100_000, 3), 0)])
def test_a_long_cumsum_does_not_drift(shape, axis):
    x = np.full(shape, 0.1, "f")
    np.testing.assert_allclose(run(lambda x: ordering.cumsum(x, axis), x), np.cumsum(x, axis, float), rtol=5e-6)


def test_a_sum_stays_accurate_when_it_grows_far_past_its_first_length():
    total = gx.jit(lambda x: x.sum(0))
    for length in 10, 3_000_000:
        np.testing.assert_allclose(total(np.full((length, 2), 0.1, "f")), 0.1 * length, rtol=5e-6)


def near_ties(dtype, *shape):
    """Rows that differ only in their lowest bits, in their highest, and not at all; and the dtype's extremes."""
    steps = whole_numbers(0, 4, *shape, limit=20).astype(dtype)
    if steps.dtype.kind == "f":
        extremes = np.array([0, -0.0, np.nan, -np.nan, np.inf, -np.inf, np.finfo(dtype).smallest_subnormal], dtype)
        close = 1 + steps[0] * np.finfo(dtype).eps
    else:
        extremes = np.array([0, -1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        close = np.iinfo(dtype).max // 2 + steps[0]
    picked = extremes[steps[3].astype(int) % len(extremes)]
    return np.concatenate([close, -close, any_values(dtype, *shape), steps[2] * 0, picked, steps[1]])


@pytest.mark.parametrize("dtype", [*NUMBERS, "uint32"])
@pytest.mark.parametrize("length", [1, 3, 24, 25, 300])
def test_arg_reductions(length, dtype):
    x = near_ties(dtype, 45, length) if dtype in NUMBERS else any_values(dtype, 45, length)
    check(lambda x: tuple(find(x, axis) for find in (ordering.argmax, ordering.argmin) for axis in (0, 1)), x)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(
    ("length", "k"), [(2, 2), (8, 2), (17, 1), (33, 33), (64, 64), (129, 40), (3000, 7), (3000, 3000)]
)
def test_top_k(length, k, dtype):
    check(lambda x: (*ordering.topk(x, k), *ordering.topk(x, k, largest=False)), near_ties(dtype, 2, length))


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (1, 70, 33), (33, 70, 1), (7, 0, 5), (0, 3, 2), (13, 5, 3), (101, 300, 270), (9, 5003, 20)],
)
def test_products(rows, depth, columns, dtype):
    a, b = any_values(dtype, 2, rows, depth), any_values(dtype, depth, columns)[::-1].copy()

    def function(a, b, turned_a, turned_b):
        return a @ b, a[0] @ b, turned_a.mT @ turned_b.mT, gx.maximum(a[1] @ b + turned_b.sum(1).astype(dtype), 0)

    check(function, a, b, a.mT.copy(), np.stack([b.T, b.T + 1])[0].copy())
    check(lambda a, b: (a @ gx.stack([b, b + 1]), a[0] @ b > 0), a, b)
    check(lambda a: (a @ b, a[0] @ b + 1), a)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("columns", [3, 50, 270])
def test_a_gram_matrix(columns, dtype):
    x = whole_numbers(0, 9001 if columns > 50 else 2500, columns).astype(dtype)
    np.testing.assert_array_equal(run(lambda x: x.T @ x + 1, x), x.T.astype(float) @ x.astype(float) + 1)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float64"])
def test_clip(dtype):
    x, low, high = near_ties(dtype, 1, 70)[-3:] if dtype == "float64" else any_values(dtype, 3, 70)
    check(lambda x, low, high: (gx.clip(x, low, high), gx.clip(low, x, 99)), x, low, high)


def test_a_product_does_not_depend_on_the_thread_count():
    a, b = normal(0, 30, 4000).astype(float) / 3, normal(1, 4000, 150).astype(float) / 7
    check(gx.matmul, a, b, tolerance=1e-14)
    np.testing.assert_array_equal(run(gx.matmul, a, b, threads=1), run(gx.matmul, a, b, threads=5))


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "expm1",
        "log",
        "log1p",
        "erf",
        "erfc",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "arcsinh",
        "arccosh",
        "arctanh",
    ],
)
def test_functions_of_float64(name):
    special = [0, 1, np.inf, np.nan, 5e-324, 1e-310, 709.78, 710, 745, 1e6, 1e300, *np.arange(1, 99) * np.pi / 2]
    sizes = np.concatenate([special, np.linspace(0, 40, 20_001), np.logspace(-300, 9, 5000), 1 + np.logspace(-16, 0)])
    x = np.concatenate([sizes, -sizes])
    limit = 6 if name in ("tan", "erfc") else 3
    with np.errstate(all="ignore"):
        actual, expected = run(FORMULAS[name], x), FORMULAS[name].numpy(x)
        is_plain = np.isfinite(expected) & (expected != 0) & (x != 0)
        assert (np.abs(actual - expected) / np.spacing(np.abs(expected)))[is_plain].max() <= limit
    np.testing.assert_array_equal(actual[~is_plain], expected[~is_plain])
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("largest", [3, 2**20, 2**25 - 9, 2**40])
def test_remainders_are_exact_beside_whole_multiples(name, dtype, largest):
    rng = np.random.default_rng(0)
    b = (rng.standard_normal(3000) * 10.0 ** rng.integers(-20, 20, 3000)).astype(dtype)
    multiples = (b * rng.integers(-largest, largest, 3000)).astype(dtype)
    a = np.stack([multiples, np.nextafter(multiples, 0), np.nextafter(multiples, b), multiples * 0.7])
    exact = getattr(np, name)(a.astype(float), b.astype(float))
    np.testing.assert_array_equal(run(FORMULAS[name], a, b), exact.astype(dtype))


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide", "trunc_divide"])
@pytest.mark.parametrize("largest", [100, 2**31 - 1, 2**31])
def test_divisions_of_int64_near_the_limits_of_int32(name, largest):
    values = np.array([0, 1, -1, 2, 7, -7, largest - 1, largest, -largest])
    check(FORMULAS[name], values[:, None], values)
