"""The gradients of softmax and of the norms of rows."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.nchw_norms import NchwNorm
from tests.kernels.harness import check, implementations, normal, reference, relative_error, run

FORWARD = {
    "softmax": lambda x, gain: gx.softmax(x),
    "log softmax": lambda x, gain: gx.log_softmax(x),
    "layer": lambda x, gain: gx.layer_norm(x + 5, x.shape[-1]),
    "layer with a gain": lambda x, gain: gx.layer_norm(x, x.shape[-1], gain),
    "rms with a gain": lambda x, gain: gx.rms_norm(x, x.shape[-1], gain),
}


@pytest.mark.parametrize("columns", [7, 16, 77])
@pytest.mark.parametrize("name", FORWARD)
def test_against_the_definition(name, columns):
    def gradient(x, gain, upstream):
        return gx.grad(FORWARD[name](x, gain), x, upstream[..., 1:])

    arrays = normal(0, 2, 9, columns), normal(1, columns), normal(2, 2, 9, columns + 1)
    assert "norm gradient" in implementations(gradient, *arrays)
    check(gradient, *arrays, tolerance=1e-5)


@pytest.mark.parametrize("norm", [gx.layer_norm, gx.rms_norm])
@pytest.mark.parametrize("shape", [(0, 5), (3, 7, 5), (1100, 37), (9, 2100)])
def test_the_gradient_of_the_gain(shape, norm):
    def function(x, gain, g):
        return gx.grad(norm(x, shape[-1:], gain), gain, g)

    arrays = normal(0, *shape) + 2, normal(1, shape[-1]), normal(2, *shape)
    assert "gain gradient" in implementations(function, *arrays)
    check(function, *arrays, tolerance=3e-6)


@pytest.mark.parametrize("norm", [gx.layer_norm, gx.rms_norm])
@pytest.mark.parametrize("shape", [(3, 7, 5), (1100, 37), (9, 2100)])
def test_the_operand_and_the_gain_share_a_pass(shape, norm):
    def function(x, gain, g):
        with_another_gain = gx.grad(norm(x, shape[-1:], gain + 1), x, g)
        return *gx.grad(norm(x, shape[-1:], gain), [x, gain], g), with_another_gain

    arrays = normal(0, *shape) + 2, normal(1, shape[-1]), normal(2, *shape)
    steps = [step for step in implementations(function, *arrays) if "gradient" in step]
    assert sorted(steps) == ["norm and gain gradient", "norm gradient"]
    check(function, *arrays, tolerance=3e-6)
    np.testing.assert_equal(run(function, *arrays, threads=1), run(function, *arrays, threads=5))


@pytest.mark.parametrize("groups", [None, 3, 12])
@pytest.mark.parametrize("shape", [(3, 12, 5, 7), (4, 12, 16), (3, 12, 9, 40, 3), (1, 12, 131, 127)])
@pytest.mark.parametrize("mean", [0, 300])
@pytest.mark.parametrize("channel_axis", [1, -1])
def test_a_norm_of_images_against_the_gradient_of_its_definition(shape, groups, mean, channel_axis):
    norm, vector = NchwNorm(groups, 1e-5), (12, *[1] * (len(shape) - 2))
    x = np.round(normal(0, *shape) * 64) / 64 + np.round(normal(4, *vector)) + np.float32(mean)
    x, upstream = (np.moveaxis(each, 1, channel_axis).copy() for each in (x, normal(3, *shape)))
    operands = x, normal(1, *vector), normal(2, *vector), upstream

    def gradients(forward):
        def function(x, gain, offset, upstream):
            y = forward(gx.moveaxis(x, channel_axis, 1), gain, offset)
            return tuple(gx.grad(gx.moveaxis(y, 1, channel_axis), [x, gain, offset], upstream))

        return function

    is_one_kernel = channel_axis == 1 and shape[0] > 1
    assert ("nchw norm gradient" if is_one_kernel else "partial moments") in implementations(gradients(norm), *operands)
    wide = [array.astype(float) for array in operands]
    exact = reference(gradients(norm.expand), *wide)
    rounded_mean = 0 if is_one_kernel else np.spacing(np.float32(mean))  # as in the forward pass
    assert max(map(relative_error, run(gradients(norm), *operands), exact)) < 2e-6 + rounded_mean
    assert max(map(relative_error, reference(gradients(norm), *wide), exact)) < 2e-6
