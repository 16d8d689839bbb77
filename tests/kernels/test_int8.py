"""The int8 kernels. Scales are powers of two, so results are exact, and many are ties."""

import numpy as np
import pytest

from graphexec.ops import formulas
from graphexec.ops.functional import spatial
from graphexec.ops.movement import concatenate
from graphexec.ops.quantised import dequantize, dynamic_quantize, integer_conv, integer_matmul, quantize
from graphexec.ops.windows import Slide
from tests.kernels.harness import check, implementations, normal, run

U8, I8 = np.uint8, np.int8
PAIRS = [(U8, I8), (I8, I8), (U8, U8), (I8, U8)]


def random_bytes(seed, dtype, *shape, spread=128):
    middle = 128 if dtype == U8 else 0
    return np.random.default_rng(seed).integers(middle - spread, middle + spread, shape).astype(dtype)


def zero_of(dtype, offset=-5):
    return dtype((128 if dtype == U8 else 0) + offset)


def rounded(x, dtype, scale):
    return dequantize(quantize(x, scale, zero_of(dtype)), scale, zero_of(dtype))


def weights_of(x, dtype, *shape, axis=0):
    """With a scale and a zero point for each filter."""
    scales = np.float32(2.0) ** np.resize([-6, -7, -5], shape[axis]).astype(np.float32)
    stored = x.graph.constant(random_bytes(1, dtype, *shape, spread=20))
    return dequantize(stored, scales, random_bytes(2, dtype, shape[axis], spread=3), axis=axis)


@pytest.mark.parametrize(("a", "b"), [(255, -128), (255, 127), (0, -128)])
def test_extreme_products_do_not_saturate(a, b):
    x, w = np.full((9, 1030), a, U8), np.full((1030, 70), b, I8)
    assert (run(lambda x: integer_matmul(x, x.graph.constant(w)), x) == 1030 * a * b).all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("weights", [(32,), (32, 32, 32, 33), (64, 64, 0, 0, 0), (65, 64, 0, 0), (127, -128, 1, 0, 0)])
def test_weights_at_the_limit_of_int16_sums(sign, weights):
    x, w = np.full((9, 400), 255, U8), np.clip(sign * np.resize(weights, (19, 400)).T, -128, 127).astype(I8)
    np.testing.assert_array_equal(run(lambda x: integer_matmul(x, x.graph.constant(w)), x), x.astype(int) @ w)


@pytest.mark.parametrize("deviation", [10, 25, 35, 45])
def test_small_and_large_weights_mix(deviation):
    x = np.maximum(random_bytes(0, U8, 11, 1501), random_bytes(1, U8, 11, 1501) // 64 * 85)
    w = np.clip(deviation * normal(2, 1501, 40), -128, 127).astype(I8)
    np.testing.assert_array_equal(run(lambda x: integer_matmul(x, x.graph.constant(w)), x), x.astype(int) @ w)


@pytest.mark.parametrize(("a_type", "b_type"), PAIRS)
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 1, 1),
        (3, 7, 17),
        (2, 140, 53),
        (13, 64, 32),
        (70, 130, 81),
        (300, 9, 300),
        (2, 22, 2000),
        (0, 4, 4),
        (4, 0, 4),
    ],
)
def test_integer_matmul(a_type, b_type, m, k, n):
    a, b, zeros = random_bytes(0, a_type, m, k), random_bytes(1, b_type, k, n), random_bytes(2, b_type, n)
    expected = (a.astype(np.int64) - zero_of(a_type)) @ (b.astype(np.int64) - zeros)
    np.testing.assert_array_equal(run(integer_matmul, a, b, np.array(zero_of(a_type)), zeros), expected)
    constant = run(lambda a: integer_matmul(a, a.graph.constant(b), zero_of(a_type), zeros), a)
    np.testing.assert_array_equal(constant, expected)
    by_columns = run(lambda a, b, z: integer_matmul(a, b.T, zero_of(a_type), z), a, b.T.copy(), zeros)
    np.testing.assert_array_equal(by_columns, expected)


@pytest.mark.parametrize("rows", range(1, 18))
def test_every_tile_height(rows):
    def layer(x):
        return quantize(dequantize(x, 0.25, 3) @ weights_of(x, I8, 24, 80, axis=1), 2.0, zero_of(U8))

    check(layer, random_bytes(0, U8, rows, 24))


def test_batches_and_transposes():
    a, b = random_bytes(0, U8, 2, 3, 20, 9), random_bytes(1, I8, 3, 37, 20)
    check(lambda a, b: (integer_matmul(a.mT, b.mT, 7), integer_matmul(b[:, :, ::2], a[:, :, ::2], -3, 200)), a, b)


@pytest.mark.parametrize(("x_type", "w_type"), PAIRS[1:3])
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_integer_convolution(x_type, w_type, groups):
    x, w = random_bytes(0, x_type, 2, 9, 8, 6), random_bytes(1, w_type, 3, 2, 6 // groups, 18)
    window, zeros = (Slide(3, 2, 1, 1, 2), Slide(2, 1, 2, 3, 0)), random_bytes(2, w_type, 18)
    check(lambda x, w: integer_conv(x, w, window, groups, zero_of(x_type), zeros), x, w)


CONVOLUTIONS = {  # channels, filters, taps, stride, groups
    "stem": (3, 32, 7, 2, 1),
    "pointwise": (24, 100, 1, 1, 1),
    "strided pointwise": (16, 64, 1, 2, 1),
    "dense": (70, 40, 3, 1, 1),
    "grouped": (12, 48, 3, 1, 4),
    "narrow groups": (24, 24, 3, 1, 12),
    "depthwise": (37, 37, 3, 1, 37),
    "strided depthwise": (37, 37, 3, 2, 37),
    "wide depthwise": (20, 20, 5, 1, 20),
}


@pytest.mark.parametrize(("x_type", "w_type"), PAIRS[:3])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_to_int8_and_to_floats(x_type, w_type, name):
    channels, filters, taps, stride, groups = CONVOLUTIONS[name]

    def real(x):
        weights = weights_of(x, w_type, filters, channels // groups, taps, taps)
        bias = np.arange(filters, dtype=np.float32) / 4
        return spatial.conv(dequantize(x, 0.25, zero_of(x_type)), weights, bias, stride, taps // 2, groups=groups)

    def layer(x):
        return quantize(real(x).clip(-20, 30.3), 0.5, zero_of(x_type))

    x = random_bytes(0, x_type, 2, channels, 11, 17)
    check(layer, x)
    check(lambda x: abs(formulas.relu(real(x)) - 2), x)
    assert "elementwise" not in implementations(layer, x)


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize("channels", [64, 21])
def test_a_residual_block_stays_int8(dtype, channels):
    def block(x):
        x = rounded(spatial.max_pool(dequantize(x, 0.5, zero_of(dtype)), 3, 2, 1), dtype, 0.5)
        y = rounded(formulas.relu(spatial.conv(x, weights_of(x, I8, 8, channels, 3, 3), padding=1)), dtype, 4.0)
        y = rounded(spatial.conv(y, weights_of(x, I8, channels, 8, 1, 1)), dtype, 2.0)
        return quantize(formulas.relu(x + y), 1.0, zero_of(dtype)).transpose(0, 2, 3, 1)

    def channels_last(x):
        return block(x.transpose(0, 3, 1, 2))

    x = random_bytes(0, dtype, 1, 13, 20, channels)
    check(channels_last, x)
    assert implementations(channels_last, x) == ["max pool int8", "convolution int8", "gemm int8"]


@pytest.mark.parametrize("factor", [0.5, -2])
def test_numbers_that_scale_shift_and_clamp_join_the_product(factor):
    def layer(x, factor, bound):
        real = dequantize(x, 0.25, 3) @ weights_of(x, I8, 24, 40, axis=1) + np.arange(40, dtype=np.float32)
        return quantize(formulas.minimum(formulas.relu(real + 3) * factor + 2.5, bound), 0.5, zero_of(U8))

    inputs = random_bytes(0, U8, 9, 24), np.array(factor, np.float32), np.array(1.25, np.float32)
    check(layer, *inputs)
    check(layer, *inputs[:2], np.array(20, np.float32))
    assert implementations(layer, *inputs)[-1] == "gemm int8"


@pytest.mark.parametrize("dtype", [U8, I8])
def test_an_activation_is_a_table(dtype):
    def silu(q):
        x = dequantize(q, 0.04, zero_of(dtype))
        return quantize(x * rounded(formulas.sigmoid(x), I8, 1 / 130), 0.03, zero_of(dtype, -99))

    x = random_bytes(0, dtype, 3, 10_007)
    check(silu, x)
    assert implementations(silu, x) == ["table"]


def test_concatenation_moves_int8():
    def join(a, b):
        return quantize(concatenate([dequantize(a, 0.5, 3), dequantize(b, 0.25, 9)], 1), 0.5, 3)

    a, b = random_bytes(0, U8, 4, 9), random_bytes(1, U8, 4, 30)
    check(join, a, b)
    assert implementations(join, a, b).count("elementwise") == 1


@pytest.mark.parametrize("size", [1, 63, 100_003])
@pytest.mark.parametrize("shift", [0, 9, -9])
def test_dynamic_quantisation(size, shift):
    check(dynamic_quantize, normal(0, size) + np.float32(shift))


def test_dynamic_quantisation_of_zeros():
    check(dynamic_quantize, np.zeros(40, np.float32))


@pytest.mark.parametrize("scales", [np.float32(0.01), np.linspace(0.01, 0.02, 72, dtype=np.float32)])
def test_a_dynamically_quantised_layer_is_three_steps(scales):
    def layer(x):
        q, scale, zero = dynamic_quantize(x)
        sums = integer_matmul(q, x.graph.constant(random_bytes(1, I8, 72, 72)), zero)
        return sums.astype(np.float32) * (scale * scales) + normal(2, 72) + x

    x = normal(0, 2, 19, 72)
    check(layer, x, tolerance=1e-6)
    assert implementations(layer, x) == ["range", "quantise", "gemm int8"]


def three_by_three(x, weights, padding=1):
    stored = dequantize(x.graph.constant(weights), 2.0**-6, zero_of(weights.dtype.type, 0))
    return spatial.conv(dequantize(x, 0.5, zero_of(x.dtype.type)), stored, padding=padding)


@pytest.fixture
def slow_bytes(monkeypatch):
    """Beside AMX, Winograd's algorithm never pays."""
    monkeypatch.setattr("graphexec.cpu.cost_model.PRODUCTS_PER_CYCLE", 1)


@pytest.mark.parametrize(
    ("dtype", "channels", "filters", "padding"),
    [(U8, 64, 64, 1), (I8, 128, 80, 0), (U8, 192, 96, 2), (U8, 256, 128, 1), (I8, 116, 64, 1), (U8, 80, 80, 2)],
)
@pytest.mark.usefixtures("slow_bytes")
def test_winograd_is_exact(dtype, channels, filters, padding):
    def layer(x):
        return quantize(
            three_by_three(x, random_bytes(1, dtype, filters, channels, 3, 3, spread=60), padding), 16.0, 90
        )

    x = random_bytes(0, dtype, 2, channels, 23, 18)
    check(layer, x)
    assert "winograd int8" in implementations(layer, x)


@pytest.mark.usefixtures("slow_bytes")
def test_winograd_at_the_limits_of_int16():
    pixels, taps = np.resize([1, 0, 0, 0], 24), np.array([1, -1, 1])
    x = np.broadcast_to(255 * (pixels[:, None] == pixels), (1, 64, 24, 24)).astype(U8)
    weights = np.broadcast_to(np.clip(200 * np.outer(taps, taps), -128, 127), (64, 64, 3, 3)).astype(I8)

    def layer(x):
        real = dequantize(x, 1.0, 0)
        y = rounded(spatial.conv(real, dequantize(x.graph.constant(weights), 2.0**-16), padding=1), U8, 2.0)
        return quantize(y + real, 2.0, 60)

    check(layer, x)
    assert "winograd int8" in implementations(layer, x)


@pytest.mark.usefixtures("slow_bytes")
def test_weights_that_could_overflow_winograd_are_convolved_directly():
    def layer(x):
        return quantize(three_by_three(x, np.full((64, 128, 3, 3), -128, I8)), 2048.0, 250)

    x = np.full((1, 128, 24, 24), 255, U8)
    check(layer, x)
    assert "convolution int8" in implementations(layer, x)
