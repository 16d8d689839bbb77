"""Rewrites keep what a model means, at the values where the shorter spelling would not. NumPy is the reference."""

import numpy as np
import pytest

import graphexec as gx
from tests.arrays import noise
from tests.onnx.models import parse, run

EDGES = np.float32([-np.inf, -2, -0.0, 0, 0.25, 4, np.inf, np.nan])
HALVES = np.float16([200, 300, -400, 2, 1e-4, 1.732, 45.25, 2047])


def assert_same_with_signs(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("power", [quarter / 4 for quarter in range(-16, 17)])
def test_a_constant_power_is_pow(power):
    with np.errstate(all="ignore"):
        expected = np.power(EDGES, np.full_like(EDGES, power))
    assert_same_with_signs(gx.jit(lambda x: x**power)(EDGES), expected)


@pytest.mark.parametrize(
    "function", [lambda x: x + 0, lambda x: x - 0, lambda x: x - -0.0, lambda x: 1 / (np.zeros(8, "float32") + x)]
)
def test_adding_zero_clears_the_sign_of_zero(function):
    with np.errstate(all="ignore"):
        assert_same_with_signs(gx.jit(function)(EDGES), function(EDGES))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.isinf(x * x),
        lambda x: np.isinf((x * x).astype("float32")),
        lambda x: np.isfinite(x * x * 0.25),
        lambda x: np.isnan(x * x - x * x),
        lambda x: np.isinf((x * x * 0.25).max()),
        lambda x: np.isinf(np.concatenate([x * x, x])[::2] * 0.25),
        lambda x: x * x * 4096 == 0,
        lambda x: x + 1 + 1 + 1 > 2048,
        lambda x: np.floor(x * x),
        lambda x: np.sign(x * x - 3),
        lambda x: (x + 1 + 1) % 2,
        lambda x: (x + 1 + 1 + 1).astype("int32"),
        lambda x: np.argmax(x * x * 0.25),
        lambda x: (x * x).astype("float32"),
        lambda x: (x * x).astype("float32") / 8,
    ],
)
def test_float16_rounds_wherever_that_can_be_told(function):
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(gx.jit(function)(HALVES), function(HALVES), strict=True)


def test_an_overflow_of_float16_is_replaced():
    text = "(float16[N] x) => (float16[N] y) { h = Mul(x, x) bad = IsInf(h) y = Where(bad, top, h) }"
    (y,) = run(parse(text, top=np.float16(60000)), x=HALVES[:4])
    assert y.tolist() == [40000, 60000, 60000, 4]


@pytest.mark.parametrize(("dtype", "share", "rtol"), [("float64", np.float32(1 / 3), 1e-14), ("float16", 0.3345, 1e-3)])
def test_a_number_near_a_reciprocal_makes_no_mean(dtype, share, rtol):
    y = gx.jit(lambda x: x.sum(-1, keepdims=True) * float(share))(np.ones((2, 3), dtype))
    np.testing.assert_allclose(y, 3 * float(share), rtol=rtol)


def test_a_box_filter_divided_by_its_area_gives_whole_numbers():
    areas = np.full((16, 1, 1), 9 * 41, "float32")
    y = gx.jit(lambda x: gx.conv2d(x, np.ones((16, 41, 3, 3))) / areas)(np.ones((1, 41, 4, 4), "float32"))
    assert (y == 1).all()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_vast_scale_stays_out_of_the_weights(scale):
    weights = np.abs(noise(16, 4, 1, 1)) * np.float32(scale**0.5)
    x = np.full((1, 4, 1, 1), 1 / scale, "float32")
    y = gx.jit(lambda x: gx.conv2d(x, weights) * np.full((16, 1, 1), scale))(x)
    np.testing.assert_allclose(y.ravel(), weights.sum((1, 2, 3)), rtol=1e-5)
