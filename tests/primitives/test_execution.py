"""The execution context: arguments, sizes known at run time, scratchpads, the cache and the log."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphexec as gx
from graphexec import primitives as px
from graphexec.primitives import Desc
from tests.primitives.test_memory import filled


def whole(*shape, dtype="float32", low=-4, high=5):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


X, W = whole(4, 4), whole(4, 4).T.copy()


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, y: p(src=X), 'needs "weights"'),
        (lambda p, y: p(src=X, weights=None), 'needs "weights"'),
        (lambda p, y: p(X, W, dts=y), 'no argument "dts"'),
        (lambda p, y: p(X, W, bais=None), 'no argument "bais"'),
        (lambda p, y: p(X, W, bias=X[0]), 'no argument "bias"'),
        (lambda p, y: p(X, W, src=X), '"src" is given twice'),
        (lambda p, y: p(X, W, y, y), "got 4 arguments"),
        (lambda p, y: p(X[:3], W), r'"src": expected float32 of shape \(4, 4\), got float32 of shape \(3, 4\)'),
        (lambda p, y: p(X.astype(float), W), '"src": expected float32 .* got float64'),
        (lambda p, y: p("X", W), '"src": expected a memory'),
        (lambda p, y: p(X, W, y.ravel()), '"dst": expected'),
        (lambda p, y: p(X, W, y.tolist()), '"dst": expected a memory'),
        (lambda p, y: p(X, W, read_only(y)), '"dst"'),
        (lambda p, y: p(X, W, read_only(y.T)), "read-only"),
        (lambda p, y: p(y, W, y), '"dst" is written, and overlaps "src"'),
        (lambda p, y: p(X, y.T, y), 'overlaps "weights"'),
        (lambda p, y: p(X, W, y, scratchpad=y), '"scratchpad" is written, and overlaps "dst"'),
        (lambda p, y: p(X, W, scratchpad=np.empty(1, "uint8")), "scratchpad.*at least"),
        (lambda p, y: p(X, W, scratchpad=[]), "scratchpad"),
        (lambda p, y: p(filled(X, "aB8b"), W), "reorder it first"),
    ],
)
def test_a_bad_call_is_refused_and_writes_nothing(call, message):
    y = np.ones((4, 4), "float32")
    with pytest.raises(gx.Error, match=message):
        call(px.matmul((4, 4), (4, 4)), y)
    assert (y == 1).all()


def test_every_way_of_passing_arguments():
    p, y = px.matmul((4, 4), (4, 4)), np.zeros((4, 8), "float32")
    for result in (
        p(X, W),
        p(weights=W, src=X, bias=None, dst=None),
        p(X.tolist(), W.T.copy().T),
        p(filled(X, "ba"), W),
    ):
        np.testing.assert_array_equal(result, X @ W, strict=True)
    assert p(X, W, y[:, ::2]).base is y
    np.testing.assert_array_equal(y, np.stack([X @ W, 0 * X], -1).reshape(4, 8))


def test_in_place_is_element_for_element():
    p, buffer = px.eltwise("abs", (8,)), -np.ones(16, "float32")
    with pytest.raises(gx.Error, match="overlaps"):
        p(buffer[:8], buffer[1:9])
    p(buffer[::2], buffer[1::2])
    assert buffer.tolist() == [-1, 1] * 8


@pytest.mark.parametrize(
    "create",
    [
        lambda: px.softmax((40, 40), axis=0),
        lambda: px.layer_norm((40, 40)),
        lambda: px.lrn((40, 40), size=3, alpha=1),
        lambda: px.reorder((40, 40), Desc((40, 40)), post_ops=[px.Sum(2)]),
    ],
)
def test_in_place_gives_the_same_result(create):
    p, x = create(), whole(40, 40)
    np.testing.assert_array_equal(p(x.copy(), x.copy()), p(x, x))


def test_a_transpose_in_place():
    x = whole(40, 40)
    np.testing.assert_array_equal(px.reorder((40, 40), Desc((40, 40), layout="ba"))(x, x.T), whole(40, 40))


def test_sizes_known_at_run_time():
    p = px.matmul(("m", "k"), ("k", "n"), post_ops=[px.Sum()])
    for m, k, n in [(3, 5, 7), (1, 1, 1), (0, 2, 3), (2, 0, 3), (70, 33, 130)]:
        a, b, c = whole(m, k), whole(k, n), whole(m, n)
        scratchpad = np.empty(p.scratchpad_size(m=m, k=k, n=n), "uint8")
        np.testing.assert_array_equal(p(a, b, c.copy(), scratchpad=scratchpad), a @ b + c)
    for shapes in ([(2, 3), (4, 5), (2, 5)], [(2, 3), (3, 5), (1, 5)]):
        with pytest.raises(gx.Error, match="expected"):
            p(*(whole(*shape) for shape in shapes))
    with pytest.raises(gx.Error, match="sizes"):
        p.scratchpad_size(m=1)


def test_a_temporary_destination_is_booked_only_where_it_is_needed():
    def extra(create, *arguments, **options):
        sizes = [create(*arguments, post_ops=chain, **options).scratchpad_size() for chain in ([], [px.Sum(2)])]
        return sizes[1] - sizes[0]

    src, weights = Desc((1, 8, 6, 6), layout="nhwc"), whole(8, 1, 1, 1)
    assert extra(px.inner_product, (64, 32), whole(48, 32)) == 0
    assert extra(px.convolution, src, weights, groups=8) == src.nbytes
    p, x = px.convolution(src, weights, groups=8, post_ops=[px.Sum(2)]), whole(1, 8, 6, 6)
    y, scratchpad = filled(x, "nhwc"), np.full(p.scratchpad_size(), 255, "uint8")
    np.testing.assert_array_equal(p(x, y, scratchpad=scratchpad), x * weights.reshape(8, 1, 1) + 2 * x)
    with pytest.raises(gx.Error, match="at least"):
        p(x, y, scratchpad=scratchpad[1:])


def test_threads_share_a_primitive():
    p = px.matmul(("m", 64), whole(64, 64), threads=1)
    with ThreadPoolExecutor(4) as pool:
        for m, result in enumerate(pool.map(lambda m: p(whole(m, 64)), range(40))):
            np.testing.assert_array_equal(result, whole(m, 64) @ whole(64, 64))


@pytest.fixture
def small_cache():
    px.set_cache_capacity(2)
    yield
    px.set_cache_capacity(1024)


def test_the_cache_is_bounded_and_keyed_by_meaning(small_cache):
    def scaled(factor):
        return px.eltwise("exp", ("n",), post_ops=[lambda v: v * factor])

    first = scaled(2)
    assert scaled(2) is first
    assert scaled(3) is not first
    assert px.eltwise("exp", ("n",), post_ops=[lambda v: v * 2], threads=1) is not first
    assert scaled(2) is not first
    assert px.cache_info().currsize == 2


def test_the_cache_does_not_keep_weights_alive():
    held = weakref.ref(px.matmul((1, 64), whole(64, 64)))
    gc.collect()
    assert held() is None


def test_verbose_tells_what_ran_and_what_declined(small_cache, monkeypatch, capsys):
    monkeypatch.setenv("GRAPHEXEC_VERBOSE", "1")
    p = px.convolution((1, 2, 5), (3, 2, 2))
    p(whole(1, 2, 5), whole(3, 2, 2))
    assert px.convolution((1, 2, 5), (3, 2, 2)) is p
    planned, missed, executed, *steps, found = capsys.readouterr().err.splitlines()
    assert (planned.split(" | ")[1], executed.split(" | ")[1:3]) == ("plan", ["exec", repr(p)])
    assert ", ".join(step.split(" | ")[4] for step in steps) == p.implementation()
    assert ("cache miss" in missed, "cache hit" in found) == (True, True)
    assert p.declined()
    assert all(reason in "".join(steps) for reason in p.declined())
