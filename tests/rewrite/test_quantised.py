"""Scales are powers of two, so that no rewrite changes how a number rounds."""

import ml_dtypes
import numpy as np
import pytest

from graphexec.ops import formulas
from graphexec.ops.functional import spatial
from graphexec.ops.movement import pad_constant, take
from graphexec.ops.quantised import dequantize, dynamic_quantize, integer_conv, integer_matmul, quantize
from graphexec.ops.windows import Slide
from tests.arrays import noise
from tests.rewrite.checking import ops, optimised, steps


def keeps_all(node):
    return True


def rounded(x, scale=2**-4, zero=100):
    return dequantize(quantize(x, scale, zero), scale, zero)


def stored(x, *shape, seed=0):
    return x.graph.constant(np.clip(noise(*shape, seed=seed) * 9, -127, 127).astype(np.int8))


def projected(x, width=6):
    return rounded(x) @ dequantize(stored(x, x.shape[-1], width), 2**-5)


def test_a_product_takes_in_its_bias_clamp_and_rounding():
    graph = optimised(lambda x: quantize((projected(x) + 0.25).clip(-1, 2), 0.125, 9), ("n", 6), keeps=keeps_all)
    assert steps(graph) == ["Quantize", "IntegerMatMul+Quantize"]


def test_a_clamp_between_two_roundings_moves_into_the_product():
    def layer(x):
        return quantize(formulas.relu(rounded(projected(x))), 2**-4, 100)

    assert steps(optimised(layer, ("n", 6), keeps=keeps_all)) == ["Quantize", "IntegerMatMul+Quantize"]


@pytest.mark.parametrize("other", [lambda x: x, lambda x: x[:1]], ids=["residual", "row"])
def test_a_product_takes_in_a_sum(other):
    graph = optimised(lambda x: quantize(rounded(projected(x)) + other(rounded(x)), 0.5, 7), ("n", 6), keeps=keeps_all)
    assert steps(graph) == ["Quantize", "IntegerMatMul+add+Quantize"]


def test_a_product_that_is_needed_elsewhere_is_computed_once():
    def layer(x):
        y = rounded(projected(x))
        return y, quantize(y + rounded(x), 0.5, 7)

    assert sum("IntegerMatMul" in step for step in steps(optimised(layer, ("n", 6), keeps=keeps_all))) == 1


def test_scales_along_the_depth_leave_a_float_product():
    def layer(x):
        return rounded(x) @ dequantize(stored(x, 4, 4), np.float32([1, 2, 4, 8]), axis=0)

    assert "MatMul" in steps(optimised(layer, ("n", 4), keeps=keeps_all))


def test_a_sum_that_could_overflow_int32_stays_in_floats():
    def layer(x):
        return rounded(abs(x) + 999, 1.0, 0) @ dequantize(x.graph.constant(np.full((40_000, 1), 255, np.uint8)), 1.0)

    assert "MatMul" in steps(optimised(layer, (1, 40_000), keeps=keeps_all, tolerance=1e-3))


@pytest.mark.parametrize("other", [lambda x: rounded(-x), lambda x: x, lambda x: noise(4)])
def test_maths_on_more_than_one_tensor_is_no_table(other):
    assert "LookUp" not in steps(
        optimised(lambda x: quantize(rounded(x) * other(x), 0.5, 9), ("n", 4), keeps=keeps_all)
    )


def test_a_table_can_be_expanded():
    assert "Take" in steps(optimised(lambda x: quantize(abs(rounded(x, zero=np.int8(3))), 0.125, 9), ("n", 4)))


def test_picking_and_padding_move_int8():
    def layer(x):
        picked = take(spatial.max_pool(rounded(x), 2), np.array([0, 0, 1]), 2)
        return quantize(pad_constant(picked, [(0, 0), (0, 0), (1, 1), (0, 2)]), 2**-4, 100)

    assert steps(optimised(layer, ("n", 2, 4, 4), keeps=keeps_all)) == ["Quantize", "Pool", "Take", "Pad"]


def test_a_negative_scale_keeps_max_pooling_in_floats():
    def layer(x):
        return spatial.max_pool(dequantize(quantize(x, 0.125, 99), -0.125, 99), 2)

    assert steps(optimised(layer, ("n", 2, 4, 4), keeps=keeps_all)) == ["Quantize", "Dequantize", "Pool"]


def test_projections_of_one_dynamically_quantised_input_merge():
    def layer(x):
        q, scale, zero = dynamic_quantize(x)
        sums = (integer_matmul(q, stored(x, 8, 5, seed=seed), zero, seed) for seed in range(3))
        return tuple(-(s.astype(np.float32) * (scale * (n + 2)) + noise(5, seed=n)) for n, s in enumerate(sums))

    assert sum("IntegerMatMul" in step for step in steps(optimised(layer, ("n", 8), keeps=keeps_all))) == 1


def test_dynamic_quantisation_leaves_images_channels_last():
    def layer(x):
        q, _, zero = dynamic_quantize(spatial.channels_first(x))
        return integer_conv(spatial.channels_last(q), stored(x, 1, 2, 3), (Slide(1),), x_zero=zero)

    assert ops(optimised(layer, ("n", 4, 2), keeps=keeps_all)) == ["DynamicQuantize", "IntegerConv"]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("transposed", [False, True])
def test_weights_in_blocks_are_never_widened(dtype, transposed):
    def random(*shape):
        values = np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype)
        return values.T if transposed else values

    def layer(x):
        scales = (noise(2, 40).T if transposed else noise(2, 40)) / 256
        weights = dequantize(x.graph.constant(random(64, 40)), scales, random(2, 40), int(transposed), 32)
        return x @ (weights.T if transposed else weights)

    assert steps(optimised(layer, ("n", 64), keeps=keeps_all)) == ["BlockMatMul"]
