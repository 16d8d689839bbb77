import numpy as np
import pytest

from graphexec.errors import ShapeError
from graphexec.ops.channel_norms import group_norm, instance_norm, local_response_norm
from tests.arrays import noise
from tests.ops.oracles import assert_close, onnx_node, run

X, WEIGHT, BIAS = noise(2, 6, 4, 5), noise(6), noise(6, seed=1)


def test_group_norm_takes_channels_on_any_axis():
    expected = onnx_node("GroupNormalization", X, WEIGHT, BIAS, num_groups=3)
    assert_close(run(lambda x: group_norm(x, 3, WEIGHT, BIAS), X, varying=[0, 2]), expected)
    found = run(lambda x: group_norm(x, 3, WEIGHT, BIAS, axis=-1), np.moveaxis(X, 1, -1))
    assert_close(found, np.moveaxis(expected, 1, -1))


def test_instance_norm():
    assert_close(run(instance_norm, X, WEIGHT, BIAS), onnx_node("InstanceNormalization", X, WEIGHT, BIAS))


def test_groups_must_divide_the_channels():
    with pytest.raises(ShapeError, match="6 channels into 4 groups"):
        run(lambda x: group_norm(x, 4), X)


@pytest.mark.parametrize("beta", [0.75, 0.6])
def test_local_response_norm(beta):
    found = run(lambda x: local_response_norm(x, 3, 0.5, beta, 2), X)
    assert_close(found, onnx_node("LRN", X, size=3, alpha=0.5, beta=beta, bias=2.0))


def test_a_window_far_wider_than_the_channels_costs_no_more():
    assert_close(run(lambda x: local_response_norm(x, 10**9, 10**9, 1), X), X / (1 + (X * X).sum(1, keepdims=True)))


def test_local_response_norm_within_a_channel():
    squares = onnx_node("AveragePool", X * X, kernel_shape=(3, 3), pads=(1, 1, 1, 1), count_include_pad=1)
    assert_close(run(lambda x: local_response_norm(x, 3, 0.5, 1, axes=(2, 3)), X), X / (1 + 0.5 * squares))
