"""Gradients agree with finite differences, and follow values as the user wrote them."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ir.evaluate import evaluate
from graphexec.ops.backward.derivatives import DERIVATIVES
from graphexec.ops.elementwise import FORMULAS
from tests.builder.cases import CASES, differentiated, in_numpy, traced


@pytest.mark.parametrize("case", CASES)
def test_against_finite_differences(case):
    graph, feeds = differentiated(case, "float64")
    results, forward, random = in_numpy(graph, feeds), traced(graph, feeds, ["loss"]), np.random.default_rng(2)
    for name, x in feeds.items():
        assert results[f"d{name}"].shape == x.shape
        for step in random.standard_normal((2, *x.shape)) * 1e-6:
            after, before = (evaluate(forward, feeds | {name: x + sign * step})["loss"] for sign in (1, -1))
            assert np.sum(results[f"d{name}"] * step) == pytest.approx((after - before) / 2, rel=1e-5, abs=1e-12)


def test_every_formula_of_floats_can_be_differentiated():
    of_floats = {formula for formula in FORMULAS.values() if formula.signature not in ("bits", "test")}
    assert {formula for formula in of_floats if formula.body is None} <= set(DERIVATIVES)


def gradient_at(function, points):
    graph = gx.Graph()
    x = graph.input("x", np.shape(points))
    graph.output("dx", gx.grad(gx.sum(function(x)), x))
    return in_numpy(graph, {"x": np.array(points, "float32")})["dx"].tolist()


@pytest.mark.parametrize(
    ("function", "points", "expected"),
    [
        (gx.sigmoid, [0, 200, -200], [0.25, 0, 0]),
        (gx.softplus, [0, 200, -200], [0.5, 1, 0]),
        (gx.silu, [0, 200, -200], [0.5, 1, 0]),
        (gx.mish, [0, 200, -200], [0.6, 1, 0]),
        (gx.elu, [0, 200, -200], [1, 1, 0]),
        (gx.celu, [0, 200, -200], [1, 1, 0]),
        (gx.relu, [0, 1, -1], [0, 1, 0]),
        (lambda x: x**2 + x**0 + x**1, [0, -3], [1, -5]),
        (gx.max, [1, 2, 2], [0, 0.5, 0.5]),
        (gx.prod, [2, 0, 3], [0, 6, 0]),
        (gx.prod, [0, 0, 3], [0, 0, 0]),
        (gx.cumprod, [2, 0, 3, 0, 5], [1, 8, 0, 0, 0]),
        (lambda x: gx.max_pool1d(x[None], 2), [1, 1, 0, 2], [1, 0, 0, 1]),
        (lambda x: x[5:2], [1, 2], [0, 0]),
        (lambda x: x.astype("int32").astype("float32"), [1.5], [0]),
    ],
)
def test_at_corners_and_extremes(function, points, expected):
    assert gradient_at(function, points) == pytest.approx(expected)


def test_second_derivative():
    assert gradient_at(lambda x: gx.grad(gx.sum(x**3), x), [1, 2]) == [6, 12]


def test_with_respect_to_views_constants_and_twins():
    graph = gx.Graph()
    x = graph.input("x", (2, 2))
    turned, first, second = x.T, graph.constant([1.0, 1.0]), graph.constant([1.0, 1.0])
    loss = gx.sum(turned[0] * 2) + gx.sum(first[::-1] * 3) + gx.sum(second) + gx.sum(x.T)
    for name, gradient in zip("abc", gx.grad(loss, [turned, first, second]), strict=True):
        graph.output(name, gradient)
    results = in_numpy(graph, {"x": np.ones((2, 2), "float32")})
    assert [result.tolist() for result in results.values()] == [[[2, 2], [0, 0]], [3, 3], [1, 1]]


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(1500):
            x = gx.leaky_relu(x)
        return x

    assert gradient_at(chain, [1.0]) == [1]


def test_mistakes():
    graph = gx.Graph()
    x, ids = graph.input("x", ("batch", 2)), graph.input("ids", (2,), "int64")
    with pytest.raises(gx.Error, match=r"one number, got shape \(batch, 2\)"):
        gx.grad(x, x)
    with pytest.raises(TypeError, match="int64"):
        gx.grad(x.sum(), ids)
    with pytest.raises(TypeError, match="ndarray"):
        gx.grad(x.sum(), [np.ones(2)])
    with pytest.raises(ValueError, match="upstream"):
        gx.grad(x, x, np.ones(3))
    with pytest.raises(ValueError, match="different graphs"):
        gx.grad(x.sum(), gx.Graph().input("x", ()))


@pytest.mark.parametrize("shape", [(7, 8), (8, 13), (1, 2)])
@pytest.mark.parametrize(
    "index", [np.s_[::2, ::2], np.s_[1::2, 4::3], np.s_[::-3, :5:2], np.s_[5:1:-2, -1::-4], np.s_[0, 1::5]], ids=str
)
def test_the_gradient_of_a_strided_slice(index, shape):
    x = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    expected = np.zeros(shape)
    expected[index] = 2 * x[index]
    np.testing.assert_array_equal(gx.jit(lambda x: gx.grad(gx.sum(x[index] ** 2), x))(x), expected)
