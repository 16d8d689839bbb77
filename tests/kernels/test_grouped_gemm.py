"""Products in which each row has the weights of its group."""

import numpy as np
import pytest

from graphexec.errors import OutOfRangeError
from graphexec.ops.grouped_matmul import GroupedBlockMatMul, GroupedMatMul
from graphexec.ops.quantised import BlockMatMul
from tests.kernels.harness import implementations, normal, run, whole_numbers

# Rows, and whether they are sorted by group: one row, short runs, and runs that span chunks
ROWS = [(0, True), (1, True), (9, False), (450, True)]


def groups_of(rows, is_sorted):
    groups = np.random.default_rng(rows).integers(-1, 3, rows)
    return np.sort(groups) if is_sorted else groups


@pytest.mark.parametrize(("rows", "is_sorted"), ROWS)
@pytest.mark.parametrize(("columns", "depth"), [(1, 3), (128, 64), (150, 300)])
def test_floats(rows, is_sorted, columns, depth):
    x, weights = whole_numbers(0, rows, depth), whole_numbers(1, 3, columns, depth)
    groups = groups_of(rows, is_sorted)

    def product(x, groups):
        return GroupedMatMul()(x, groups, x.graph.constant(weights))

    np.testing.assert_array_equal(run(product, x, groups), np.einsum("rk,rnk->rn", x, weights[groups]))
    assert not rows or implementations(product, x, groups) == ["grouped gemm"]


@pytest.mark.parametrize(("rows", "is_sorted"), ROWS)
@pytest.mark.parametrize(("bits", "columns", "has_zeros"), [(4, 128, False), (4, 150, True), (8, 70, True)])
def test_blocks(rows, is_sorted, bits, columns, has_zeros):
    random = np.random.default_rng(0)
    steps = random.integers(0, 2**bits, (3, columns, 9, 32), np.uint8)
    zeros = random.integers(0, 2**bits, steps.shape[:3] if has_zeros else (), np.uint8)
    scales = normal(1, 3, columns, 9)
    packed = steps if bits == 8 else steps[..., ::2] | steps[..., 1::2] << 4
    weights = ((steps - np.float64(zeros)[..., None]) * scales[..., None]).reshape(3, columns, -1)
    x, groups = normal(2, rows, 288), groups_of(rows, is_sorted)
    x[::5] = 0

    def product(x, groups):
        return GroupedBlockMatMul(BlockMatMul(bits, 32))(x, groups, *map(x.graph.constant, (packed, scales, zeros)))

    y = run(product, x, groups)
    expected = np.stack([x @ matrix.T for matrix in weights])[groups, np.arange(rows)]
    np.testing.assert_allclose(y, expected, atol=1e-4 * 2**bits)
    np.testing.assert_array_equal(run(product, x, groups, threads=1), y)
    assert not rows or implementations(product, x, groups) == [f"grouped gemm {bits}-bit blocks"]


def test_a_group_that_does_not_exist():
    with pytest.raises(OutOfRangeError):
        run(
            lambda x, at: GroupedMatMul()(x, at, x.graph.constant(normal(0, 3, 8, 4))),
            normal(1, 2, 4),
            np.array([0, 3]),
        )
