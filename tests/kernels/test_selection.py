"""Arg-reductions, sorting, cumsum, gathers and scatters."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.errors import OutOfRangeError
from graphexec.ops import ordering, scatter
from tests.arrays import indices
from tests.kernels.harness import check, implementations, normal, run, whole_numbers


def awkward(*shape):
    """Many ties, with both zeros, and here and there an infinity or a NaN."""
    x = np.round(normal(0, *shape) * 20)
    for seed, special in enumerate([np.inf, -np.inf, np.nan], 1):
        x[normal(seed, *shape) > 3] = special
    return x


@pytest.mark.parametrize("shape", [(0, 2, 3), (1, 1, 1), (9, 17, 1), (30, 700, 1), (2, 150, 5), (3, 40, 300)])
def test_arg_reductions(shape):
    whole = whole_numbers(0, *shape, limit=99)
    for x in awkward(*shape), np.full(shape, -np.inf, "float32"), whole.astype("int64") + 2**60, whole > 90:
        check(lambda x: (ordering.argmax(x, 1), ordering.argmin(x, 1)), x)


@pytest.mark.parametrize(("length", "k"), [(0, 0), (1, 1), (19, 1), (50, 50), (1001, 5), (1001, 1001), (5003, 120)])
def test_top_k(length, k):
    rising = np.arange(length, dtype="float32")
    x = np.stack([*awkward(5, length), rising, -rising, rising * np.nan, np.where(rising < 400, np.nan, rising)])
    check(lambda x: (*ordering.topk(x, k), *ordering.topk(x, k, largest=False)), x)


def test_top_k_of_int8_along_a_first_axis():
    check(lambda x: ordering.topk(x, 3, 0), whole_numbers(0, 40, 3).astype("int8"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("shape", [(2, 0, 3), (1, 1, 1), (7, 30, 1), (2, 5, 3), (3, 9, 1100)])
def test_cumulative_sums_and_products(shape, dtype):
    x = (normal(0, *shape) * 3).astype(dtype)
    check(lambda x: (ordering.cumsum(x, 1), ordering.cumprod(x, 1), ordering.cumsum(x, 1, True, True)), x)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_and_scatter(axis, dtype):
    x = whole_numbers(0, 20, 30, 41, limit=99).astype("int64").astype(dtype)
    for shape in x.shape, (3, 30, 2), (0, 2, 3):
        where, updates = indices(x.shape[axis], *shape), whole_numbers(1, *shape).astype("int64").astype(dtype)
        check(lambda x, i, u: (scatter.gather(x, axis, i), scatter.scatter(x, axis, i, u)), x, where, updates)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("reduce", ["none", "add", "mul", "max", "min"])
def test_repeated_indices_are_taken_in_order(reduce, dtype):
    x, updates = (normal(0, 7, 9, 70) * 3).astype(dtype), (normal(1, 900, 70) * 3).astype(dtype)
    if x.dtype.kind == "f":
        x[0, 0, 0] = updates[5, 5] = np.nan
    where = indices([7, 9], 900, 2).astype("int32")
    check(lambda x, i, u: (scatter.scatter_nd(x, i, u, reduce), scatter.gather_nd(x, i)), x, where, updates)
    check(lambda x, i, u: scatter.scatter(x, 0, i, u, reduce), x[0], indices(9, 900, 70), updates)


@pytest.mark.parametrize("index", [5, -6, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_stops_the_run(index):
    for function in (
        lambda x, i: scatter.gather(x, 1, i),
        lambda x, i: scatter.scatter(x, 1, i, 1.0),
        lambda x, i: scatter.scatter_slices(x.T, 0, i, x[0, 0]),
        scatter.gather_nd,
    ):
        with pytest.raises(OutOfRangeError, match=f"index {index} is out of range for an axis of size 5"):
            run(function, normal(0, 4, 5), np.array([[0, index]]))


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("k", [1, 5, 40])
def test_top_k_of_sorted_tied_and_missing_values(k, largest):
    x = np.stack([np.arange(500), -np.arange(500), np.arange(500) % 16, np.zeros(500), np.ones(500)]).astype("float32")
    x[3, 3:], x[4, 7::16] = np.nan, np.nan
    check(lambda x: gx.topk(x, k, largest=largest), x)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64"])
@pytest.mark.parametrize("length", [0, 1, 3, 16, 33, 257, 1000])
def test_sorting_keeps_every_bit(length, dtype):
    plain = normal(0, 4, length) * 99
    plain[1, ::3], plain[2, ::5], plain[3, ::2] = np.inf, -np.inf, 0
    x = np.concatenate([plain, plain * 1e-42, awkward(4, length), np.round(plain / 200)])
    x = (x if "float" in dtype else np.nan_to_num(x, posinf=999, neginf=-999)).astype(dtype)
    assert "sort" in implementations(gx.sort, x)
    rising, falling = run(lambda x: (gx.sort(x), gx.sort(x, descending=True)), x)
    assert rising.tobytes() == np.take_along_axis(x, np.argsort(x, kind="stable"), 1).tobytes()
    assert (
        falling.tobytes() == np.take_along_axis(x[:, ::-1], np.argsort(x[:, ::-1], kind="stable"), 1)[:, ::-1].tobytes()
    )


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
def test_gathering_from_matrices_that_outgrow_the_cache(dtype):
    x = whole_numbers(0, 2, 4100, 300, limit=99).astype("int64").astype(dtype)
    where = indices(4100, 2, 2100, 291)
    np.testing.assert_array_equal(
        run(lambda x, i: scatter.gather(x, 1, i), x, where), np.take_along_axis(x[..., :291], where, 1)
    )


def test_gathering_from_strided_rows():
    x = normal(0, 9, 40)
    check(lambda x, i: (scatter.gather(x.T, 1, i), scatter.gather(x[::-1, ::2], 1, i[:9])), x, indices(9, 40, 21))
    check(lambda x, i: scatter.gather(x.T, 0, i.T), x, indices(40, 9, 21))
