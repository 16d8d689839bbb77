"""Stacks of matrices so small that B is read where it lies."""

import numpy as np
import pytest

import graphexec as gx
from tests.kernels.harness import check, normal, run, whole_numbers

SIZES = [(1, 1, 1), (3, 3, 3), (4, 4, 4), (5, 2, 7), (1, 32, 8), (32, 7, 16), (9, 0, 3), (2, 5, 1)]
FORMS = {
    "plain": lambda a, b, c: a @ b,
    "epilogue": lambda a, b, c: gx.relu(a @ b * c[0, 0, 0] + c),
    "chain": lambda a, b, c: abs(a @ b) * c,
    "broadcast": lambda a, b, c: a[:, :1] @ b[:1],
    "joined": lambda a, b, c: gx.concatenate([a @ b, c], -1),
    "narrowed": lambda a, b, c: (a @ b).astype("float16"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_products(rows, depth, columns, form):
    shapes = (rows, depth), (depth, columns), (rows, columns)
    check(FORMS[form], *(whole_numbers(seed, 3, 301, *shape) for seed, shape in enumerate(shapes)))


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_transposed_operands(rows, depth, columns):
    check(lambda a, b: a.mT @ b.mT, whole_numbers(0, 77, depth, rows), whole_numbers(1, 77, columns, depth))


def test_special_values_reach_only_their_readers_on_any_threads():
    a, b = normal(0, 5000, 3, 3), normal(1, 5000, 3, 3)
    a[7, 2, 1] = np.nan
    b[9, 0, 2] = np.inf
    alone, shared = (run(lambda a, b: a @ b, a, b, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_allclose(alone, (a[..., None].astype(float) * b[:, None]).sum(2), atol=1e-5)
