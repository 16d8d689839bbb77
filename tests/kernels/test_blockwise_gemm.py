import numpy as np
import pytest

from graphexec.errors import OutOfRangeError
from graphexec.ops import formulas
from graphexec.ops.quantised import BlockMatMul, TakeBlockColumns, block_matmul
from tests.kernels.harness import check, implementations, normal, reference, relative_error, run, whole_numbers


def layer(k, n, bits, block, level, zeros=False, narrow=False, seed=0):
    rng, blocks = np.random.default_rng(seed), -(-k // block)
    packed = rng.integers(0, 256, (n, blocks, block * bits // 8), np.uint8)
    scales = whole_numbers(seed, n, blocks) / 8 if narrow else normal(seed, n, blocks)
    points = [rng.integers(0, 256, (n, -(-blocks * bits // 8)), np.uint8)] if zeros else []

    def apply(x):
        constants = map(x.graph.constant, (packed, scales.astype(x.dtype), *points))
        return block_matmul(x, *constants, bits=bits, block_size=block, accuracy_level=level)

    return apply


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    ("m", "k", "n", "block"), [(1, 64, 32, 32), (2, 50, 7, 16), (17, 300, 70, 128), (40, 96, 33, 32), (0, 32, 4, 32)]
)
def test_accuracy_at_each_level(bits, zeros, m, k, n, block):
    x = normal(1, m, k)
    check(layer(k, n, bits, block, 0, zeros), x, tolerance=1e-6)
    check(layer(k, n, bits, block, 4, zeros, narrow=True), x, tolerance=2e-2)


@pytest.mark.parametrize("bits", [4, 8])
def test_activations_that_fit_int8_are_exact(bits):
    x = whole_numbers(0, 7, 64, limit=127)
    x[:, ::32] = -127
    check(layer(64, 40, bits, 32, 4, narrow=True), x)


@pytest.mark.parametrize("block", [32, 64])
def test_the_largest_steps_do_not_overflow(block):
    def apply(x):
        weights = x.graph.constant(np.full((16, 1, block // 2), 255, np.uint8))
        return block_matmul(x, weights, x.graph.constant(np.ones(16, "f")), bits=4, block_size=block, accuracy_level=4)

    check(apply, np.float32([[127], [-127]]).repeat(block, 1))


@pytest.mark.parametrize("rows", [1, 7, 20])
def test_a_selection_is_exact_beside_outliers(rows):
    steps = np.eye(64, dtype=np.uint8) + 8

    def apply(x):
        weights, scales = x.graph.constant(steps[:, ::2] | steps[:, 1::2] << 4), x.graph.constant(np.ones(128, "f"))
        return block_matmul(x, weights, scales, bits=4, block_size=32)

    x = normal(0, rows, 64) * np.exp(9 * normal(1, rows, 64))
    np.testing.assert_array_equal(run(apply, x), x)


@pytest.mark.parametrize("rows", [5, 31])
def test_post_ops_and_merged_projections(rows):
    gate, up, down = layer(64, 96, 4, 32, 1), layer(64, 96, 4, 32, 1, seed=1), layer(96, 64, 4, 32, 1)

    def block(x):
        return formulas.tanh((down(formulas.silu(gate(x)) * up(x)) + normal(2, 64) + x) * 1e-4)

    x = normal(0, 2, rows, 64)
    check(block, x, tolerance=1e-5)
    assert implementations(block, x).count("gemm 4-bit blocks") == 2


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block", [16, 512])
def test_many_rows_are_not_rounded(bits, block):
    x, apply = whole_numbers(0, 301, 600), layer(600, 70, bits, block, 0, zeros=True, narrow=True)
    check(apply, x)
    x = normal(0, 301, 600)
    np.testing.assert_array_equal(run(apply, x, threads=1), run(apply, x, threads=7))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("rows", "level"), [(3, 4), (20, 0)])
def test_a_bad_input_spoils_only_its_row(bad, rows, level):
    x, apply = normal(0, rows, 64), layer(64, 20, 4, 32, level)
    x[1, 40], x[2, :32] = bad, 0
    y = run(apply, x)
    assert not np.isfinite(y[1]).any()
    assert relative_error(y[::2], reference(apply, x[::2])) < 1e-2


def test_float16_runs_on_the_kernel():
    x, apply = normal(0, 3, 64).astype(np.float16), layer(64, 20, 4, 32, 0)
    check(apply, x, tolerance=1e-3)
    assert "gemm 4-bit blocks" in implementations(apply, x)


@pytest.mark.parametrize(("k", "block"), [(32 * 37, 32), (16 * 33 - 5, 16), (128 * 17, 128)])
def test_each_block_of_a_long_row_has_its_own_scale(k, block):
    x = whole_numbers(0, 3, k, limit=127)
    x[:, ::block] = 127
    x *= np.resize(np.float32([1, 0, 4, 2, 0.5]).repeat(block), k)
    apply = layer(k, 40, 4, block, 4, narrow=True)
    np.testing.assert_array_equal(run(apply, x), reference(apply, x))


def table(bits, block, zeros=False, narrow=False):
    rng, shape = np.random.default_rng(0), (70, 3)
    packed = rng.integers(0, 256, (*shape, block * bits // 8), np.uint8)
    scales = whole_numbers(0, *shape) / 8 if narrow else normal(0, *shape)
    points = rng.integers(0, 2**bits, shape if zeros else (), np.uint8)
    op = TakeBlockColumns(BlockMatMul(bits, block))
    return lambda indices: op(indices, *map(indices.graph.constant, (packed, scales, points)))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("block", "zeros", "narrow"), [(32, False, True), (16, True, False)])
def test_columns_are_taken_from_the_packed_weights(bits, block, zeros, narrow):
    apply, indices = table(bits, block, zeros, narrow), np.arange(-70, 70, dtype=np.int32).reshape(2, -1)
    np.testing.assert_array_equal(run(apply, indices), reference(apply, indices))


@pytest.mark.parametrize("index", [70, -71])
def test_a_column_in_the_last_panels_padding_is_out_of_range(index):
    with pytest.raises(OutOfRangeError, match=f"index {index} is out of range for an axis of size 70"):
        run(table(4, 32), np.int64([3, index]))
