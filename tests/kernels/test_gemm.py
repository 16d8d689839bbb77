import ml_dtypes
import numpy as np
import pytest

import graphexec as gx
from tests.kernels.harness import check, implementations, normal, relative_error, run, whole_numbers

SIZES = [(1, 1, 1), (0, 5, 3), (3, 0, 4), (2, 7, 0), (1, 100, 70), (3, 33, 16), (4, 97, 130), (5, 96, 128)]
SIZES += [(7, 17, 31), (13, 101, 161), (49, 770, 129), (131, 98, 200), (70, 1700, 40), (18, 1600, 133), (300, 3, 5)]


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_whole_numbers_are_exact(m, k, n):
    a, b = whole_numbers(0, m, k), whole_numbers(1, k, n)
    check(lambda a: a @ b, a)
    check(lambda a, b: a @ b, a, b)
    check(lambda a, b: a.T @ b.T, a.T.copy(), b.T.copy())
    check(lambda a, b: a @ b.T, a, b.T.copy())


@pytest.mark.parametrize(
    ("left", "right"), [((2, 3), (2, 3)), ((2, 3), ()), ((), (3,)), ((2, 1), (1, 3)), ((0,), (0,))]
)
@pytest.mark.parametrize("rows", [1, 9])
def test_batches_broadcast(left, right, rows):
    a, b = whole_numbers(0, *left, rows, 20), whole_numbers(1, *right, 20, 35)
    check(lambda a, b: a @ b, a, b)
    check(lambda a: a @ b, a)


POST_OPS = {
    "epilogue": lambda y, row, full: gx.clip(y * row + row + full, -20, 30),
    "chain": lambda y, row, full: gx.where(y + row > 0, y, full * 2) - full[..., :1],
    "epilogue then chain": lambda y, row, full: abs(gx.relu(y + row)) * full,
    "reused head": lambda y, row, full: (y + row) * y,
    "broadcast over the batch": lambda y, row, full: y + full[0],
    "transposed operand": lambda y, row, full: y + gx.swapaxes(gx.reshape(full, (2, -1, y.shape[1])), 1, 2),
    "other dtype": lambda y, row, full: (y + row).astype("int16"),
}


@pytest.mark.parametrize("post", POST_OPS)
@pytest.mark.parametrize(("m", "k", "n"), [(1, 5, 3), (21, 800, 150)])
def test_post_ops_are_fused(post, m, k, n):
    w = whole_numbers(0, k, n)
    arrays = whole_numbers(1, 2, m, k), whole_numbers(2, n), whole_numbers(3, 2, m, n)

    def function(a, row, full):
        return POST_OPS[post](a @ w, row, full)

    check(function, *arrays)
    assert implementations(function, *arrays)[1:] in ([], ["split-K reduce"])  # a GPU may split the depth


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rows", [1, 4, 40])
def test_weights_are_stored_narrow_only_without_loss(narrow, rows):
    a, w = normal(0, rows, 800), normal(1, 800, 140).astype(narrow).astype(np.float32)
    assert np.dtype(narrow).name in implementations(lambda a: a @ w, a)[0].split()
    assert relative_error(run(lambda a: a @ w, a), a.astype(float) @ w) < 2e-6
    w[-1, -1] = 1000.001
    assert "float32" in implementations(lambda a: a @ w, a)[0].split()


@pytest.mark.parametrize("depth", [96, 384, 5000])
def test_equal_values_do_not_overflow_int16_sums(depth):
    w = np.full((depth, 130), 0.7, "f") * np.resize(np.float32([1, -1]), 130)
    check(lambda a: a @ w, np.full((9, depth), 3.3, "f"), tolerance=1e-3, precision="fast")


@pytest.mark.parametrize("precision", ["float32", "fast"])
class TestAccuracy:
    """The pair trick and int16 both scale rows and columns, and must not let one spoil another."""

    @staticmethod
    def assert_accurate(a, w, precision, axis):
        errors = relative_error(run(lambda a: a @ w, a, precision=precision), a.astype(float) @ w, axis)
        assert errors.max() < {"float32": 4e-6, "fast": 1e-3}[precision]

    @pytest.mark.parametrize(("m", "k", "n"), [(1, 33, 48), (19, 97, 131), (40, 1030, 140), (9, 20000, 128)])
    def test_ordinary_values(self, m, k, n, precision):
        self.assert_accurate(np.maximum(normal(0, m, k), 0), normal(1, k, n), precision, 1)

    def test_rows_of_any_magnitude(self, precision):
        scales = np.float32(10.0) ** np.array(
            [-33, -20, -14, -6, 0, 0, 0, 0, 0, 0, 3, 8, 14, 15, 20, 35] * 2, np.float32
        )
        self.assert_accurate(normal(0, 32, 200) * scales[:, None], normal(1, 200, 130), precision, 1)

    def test_columns_of_any_magnitude(self, precision):
        self.assert_accurate(
            normal(0, 64, 200), normal(1, 200, 130) * np.logspace(-25, 15, 130, dtype="f"), precision, 0
        )

    def test_large_features_that_meet_small_weights(self, precision):
        scales = np.ones(200, np.float32)
        scales[:6] = 1e5 if precision == "float32" else 100
        self.assert_accurate(normal(0, 16, 200) * scales, normal(1, 200, 130) / scales[:, None], precision, 1)

    def test_one_outlier(self, precision):
        a, w = normal(0, 9, 300), normal(1, 300, 130)
        a[:, 7] = 1e6
        self.assert_accurate(a, w, precision, 1)

    def test_zeros_stay_zero(self, precision):
        a, w = normal(0, 20, 300), normal(1, 300, 130)
        a[3], w[:, 5] = 0, 0
        y = run(lambda a: a @ w, a, precision=precision)
        assert not y[3].any()
        assert not y[:, 5].any()

    def test_inf_and_nan_go_where_a_plain_sum_puts_them(self, precision):
        a, w = normal(0, 40, 500), normal(1, 500, 130)
        a[1, 3], a[18, 499], a[33, 0], a[33, 1], w[3, 0], w[3, 1] = np.inf, np.nan, np.inf, -np.inf, 0, 1e-9
        check(lambda a: a @ w, a, tolerance=1e-3, precision=precision)
        w[7, 9] = np.inf
        check(lambda a: a @ w, a, tolerance=1e-3, precision=precision)

    def test_results_do_not_depend_on_the_thread_count(self, precision):
        a, w = normal(0, 203, 400), normal(1, 400, 300)
        a[77] *= 1e30
        first, *others = (run(lambda a: a @ w, a, threads=n, precision=precision) for n in (1, 2, 7))
        for other in others:
            np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 2, 1), (3, 33, 16), (13, 102, 161), (70, 1700, 40)])
@pytest.mark.parametrize("fraction", [0, 2**-9], ids=["bfloat16", "wider"])
def test_bfloat16_rows_by_constants_lose_nothing(m, k, n, fraction):
    a, b = whole_numbers(0, 2, m, k).astype(ml_dtypes.bfloat16), whole_numbers(1, k, n) + np.float32(fraction)
    check(lambda a: gx.relu(a.astype("float32") @ b + b[0]), a, tolerance=fraction / 1000)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 0, 100), (1, 7, 2100), (4, 130, 101), (3, 1, 1024)])
def test_few_rows_by_a_wide_matrix_that_arrives_at_run_time(rows, depth, columns):
    a, b = whole_numbers(0, 3, depth, rows), whole_numbers(1, 3, depth, columns)
    bias, residual = whole_numbers(2, columns), whole_numbers(3, 3, rows, columns)
    check(lambda a, b, residual: gx.relu(a.mT @ b + bias + residual), a, b, residual)
    check(lambda a, b: abs(a.mT[0] @ b[1] + bias).astype("int32"), a, b)


@pytest.mark.parametrize("columns", [1, 3])
def test_many_rows_by_a_few_columns(columns):
    a, b, bias = whole_numbers(0, 2, 101, 203), whole_numbers(1, 2, 203, columns), whole_numbers(2, columns)
    check(lambda a, b: gx.relu(a @ b + bias), a, b)
    check(lambda a: gx.relu(a @ b[0] + bias), a)
    check(lambda a, b: a.mT @ b, a[0].T.copy(), b[0])


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 5), (1, 20), (2, 3), (4, 1), (4, 6), (5, 2)])
def test_a_few_rows_by_deep_narrow_weights(rows, columns):
    a, b, bias = whole_numbers(0, rows, 9001), whole_numbers(1, 9001, columns), whole_numbers(2, columns)
    check(lambda a: gx.relu(a @ b + bias), a)
    check(lambda a: abs(a @ b).astype("int32"), a[:, None])
    check(lambda a: a.mT @ b, a.T.copy())


def test_deep_narrow_weights_serve_any_batch():
    weights = whole_numbers(0, 5000, 3)
    graph = gx.Graph()
    graph.output("y", graph.input("x", ("rows", 5000)) @ weights)
    model = gx.compile(graph)
    for rows in 1, 7, 0, 300, 2:
        x = whole_numbers(rows, rows, 5000)
        np.testing.assert_array_equal(model.run({"x": x})["y"], x @ weights)


@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_shallow_products_keep_every_bit(precision):
    """As rotary embeddings' angles need: a position of thousands times a frequency."""
    frequencies, positions = abs(normal(0, 2, 32, 1)), np.arange(4000, 4100, dtype=np.float32).reshape(2, 1, 50)
    check(lambda a, b: a @ b, frequencies, positions, precision=precision)


@pytest.mark.parametrize("depth", [2, 3, 4])
@pytest.mark.parametrize("columns", [1, 2, 3, 4])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_many_short_rows_by_a_tiny_matrix(depth, columns):
    a, b = whole_numbers(0, 3, 7001, depth), whole_numbers(1, depth, columns)
    a[0, 5, 0], a[1, 77, 1], a[-1, -1, -1] = np.nan, np.inf, -np.inf
    assert "thin gemm" in implementations(lambda a, b: a @ b, a, b)
    check(lambda a, b: (a @ b, a[1, :301] @ b + b[0]), a, b)


def test_a_stack_of_few_rows_that_lie_apart_is_joined():
    def function(x):
        return x[:, :3] @ normal(1, 24, 130)

    x = normal(0, 20, 5, 24)
    assert implementations(function, x)[0] == "copy"
    check(function, x, tolerance=2e-6)
