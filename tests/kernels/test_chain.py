"""Elementwise formulas, casts and the ops that only move elements."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.elementwise import FORMULAS
from tests.kernels.harness import check, normal, reference, run, whole_numbers

SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, 1e-40, 88, 89, -100, 1e30, -1e30, 13000])
SWEEP = np.concatenate([np.linspace(-12, 12, 4001), np.logspace(-30, 4, 1000), -np.logspace(-30, 4, 1000)]).astype("f")
ON_FLOATS = [name for name, formula in FORMULAS.items() if formula.signature in ("float", "number", "test")]
ON_INTEGERS = [name for name, formula in FORMULAS.items() if formula.signature in ("number", "bits", "test")]


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_a_few_planes_are_interleaved(channels):
    check(lambda x: gx.moveaxis(x, 1, -1), normal(2, channels, 7, 11))


@pytest.mark.parametrize("name", ON_FLOATS)
def test_formulas_hold_their_stated_error(name):
    formula = FORMULAS[name]
    x = np.concatenate([SPECIAL, SWEEP])
    arrays = [x, *(np.full_like(x, parameter) for parameter in (0.25, 0.5))][: formula.arity]
    with np.errstate(all="ignore"):
        exact = reference(formula, *(array.astype(float) for array in arrays))
        actual, rounded = run(formula, *arrays), exact.astype("f") if exact.dtype != bool else exact
    finite = np.isfinite(rounded) & (exact.dtype != bool)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    if finite.any():
        unit = np.spacing(np.maximum(np.abs(rounded[finite]), np.float32(formula.floor)))
        assert (np.abs(actual[finite] - exact[finite]) / unit).max() <= formula.ulps


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arctan"])
def test_arcs_hold_their_error_where_their_pieces_meet(name):
    formula, x = FORMULAS[name], np.linspace(-1, 1, 400_001, dtype="f") * (2 if name == "arctan" else 1)
    exact = reference(formula, x.astype(float))
    assert (np.abs(run(formula, x) - exact) / np.spacing(np.abs(exact).astype("f"))).max() <= formula.ulps


@pytest.mark.parametrize("name", [name for name in ON_FLOATS if FORMULAS[name].arity == 2 and not FORMULAS[name].body])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pairs_of_special_values(name, dtype):
    values = SPECIAL[:9].astype(dtype)
    check(FORMULAS[name], values[:, None], values, tolerance=1e-7 * (name == "power"))


@pytest.mark.parametrize("name", ON_INTEGERS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int32", "int64"])
def test_integers_never_pass_through_float(name, dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 2, 3, 7, -1, -5, limits.min, limits.min + 1, limits.max - 1, limits.max]).astype(dtype)
    check(FORMULAS[name], *[values[:, None], values][: FORMULAS[name].arity])


DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("origin", [*DTYPES, ml_dtypes.bfloat16])
def test_casts(origin):
    x = np.abs(normal(0, 37) * 30).astype(origin)
    targets = [dtype for dtype in DTYPES if (origin, dtype) != ("float64", "float16")]
    check(lambda x: tuple(x.astype(dtype) for dtype in targets), x)


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_round_to_even(narrow):
    with np.errstate(all="ignore"):
        every = np.arange(2**16, dtype=np.uint16).view(narrow)
        check(lambda x: x.astype("float32"), every)
        wide = np.sort(every.astype("f"))
        x = np.concatenate([wide, wide[1:] / 2 + wide[:-1] / 2, np.nextafter(wide, 0), SPECIAL, np.float32([65520])])
        np.testing.assert_array_equal(run(lambda x: x.astype(narrow), x).astype("f"), x.astype(narrow).astype("f"))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(3, 17, 35), (1, 1, 1), (2, 0, 3), (40, 2, 70), (2, 3, 2100)])
def test_copies(dtype, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    check(lambda x: tuple(gx.transpose(x, order) for order in itertools.permutations(range(3))), x)
    check(lambda x: (x[::-1, 1:, ::2], gx.broadcast_to(x[..., :1], (2, *shape)), gx.stack([x, x], -1)), x)
    check(lambda x: (gx.concatenate([x, x[:, :1]], 1), gx.pad(x, ((1, 0), (0, 2), (3, 1)))), x)


@pytest.mark.parametrize("other", [(), (33,), (5, 1), (4, 1, 1), (4, 1, 33), (2, 1, 5, 1)])
def test_broadcasts(other):
    check(lambda x, y: (x - y) * y + 1, whole_numbers(0, 4, 5, 33), whole_numbers(1, *other))


@pytest.mark.parametrize("shape", [(1, 1), (0, 3), (7, 3), (2, 90, 130)])
@pytest.mark.parametrize("k", [-200, -2, 0, 1])
def test_triangles(shape, k):
    x = normal(0, *shape)
    lower, upper = run(lambda x, k: (gx.tril(x, k), gx.triu(x > 0, k)), x, np.array(k))
    np.testing.assert_array_equal(lower, np.tril(x, k))
    np.testing.assert_array_equal(upper, np.triu(x > 0, k))


def test_many_live_temporaries():
    check(lambda x: sum(reversed([x * index for index in range(2, 30)])), whole_numbers(0, 3, 700))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
def test_take(axis, dtype):
    indices = np.array([[0, 2], [1, -1 if dtype != "uint8" else 0]], dtype)
    check(lambda x, indices: gx.take(x, indices, axis), normal(0, 3, 4, 5), indices)


def test_take_reports_a_bad_index():
    with pytest.raises(IndexError, match="index -4 is out of range for an axis of size 3"):
        run(lambda x, indices: gx.take(x, indices, 0), normal(0, 3, 2), np.array([0, -4]))


def test_joined_operations_round_as_they_would_apart():
    def function(a, b, c):
        shared = a * b
        return c + a * c, (a - b) * c + a, c * (a + b), (shared + c) * shared, a * a + a * a

    check(function, normal(0, 3, 700), normal(1, 3, 700), normal(2, 700))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("columns", [3, 15, 16, 37, 1100])
def test_operands_of_any_width_that_repeat_along_any_axis(columns, dtype):
    x, row, column = normal(0, 2, 50, columns).astype(dtype), normal(1, columns), normal(2, 50, 1)
    column = np.copysign(np.exp2(np.rint(column)), column)  # exact products, whether or not a driver fuses them

    def function(x, row, column):
        wide = x.astype("float32") * column + row
        return gx.where(wide > column, wide, 2).astype(x.dtype), x - x[:, :1], x[..., 1:] + x[..., :1]

    check(function, x, row, column)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("short", [2, 3, 4, 5, 8, 9, 17])
def test_copies_with_a_short_axis(short, dtype):
    x = (normal(0, 21, 35, short) * 30 + 128).astype(dtype)
    check(lambda x: (x.mT, gx.transpose(x, (1, 0, 2)), x.reshape(21, short, 35).mT, x[..., :1] + x[..., ::-1]), x)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_inputs_are_joined(axis):
    parts = [normal(seed, *(n + seed * (place == axis) for place, n in enumerate((9, 70, 33)))) for seed in range(3)]
    check(lambda *parts: gx.concatenate(parts, axis), *parts)


@pytest.mark.parametrize("shape", [(5001, 4, 4), (3001, 2, 3), (700, 7, 9), (301, 4, 64), (3, 2000, 2, 3)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_many_small_transposes_are_shared_among_threads(shape, dtype):
    x = (normal(0, *shape) * 30 + 128).astype(dtype)
    check(lambda x: (x.mT, x.mT + x[..., :1].mT, x[::2, ::-1]), x)
