"""The gradients of softmax and of the norms of rows."""

import pytest

import graphexec as gx
from tests.kernels.harness import check, implementations, normal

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
