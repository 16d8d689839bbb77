"""Activations, norms and rotary embeddings are recognised in each spelling, and their look-alikes are not."""

import math

import pytest

from graphexec.ops import formulas as f
from graphexec.ops import reductions
from graphexec.ops.channel_norms import instance_norm
from graphexec.ops.movement import concatenate
from graphexec.ops.views import moveaxis, narrow, reshape, swapaxes
from tests.arrays import noise
from tests.rewrite.checking import ops, optimised, steps

ROOT_2, SLOPE = math.sqrt(2), math.sqrt(2 / math.pi)
WEIGHT, BIAS = noise(6), noise(6, seed=1)


def mean(x, axis=-1):
    return reductions.mean(x, axis, keepdims=True)


def clip(x, low, high):
    return f.minimum(f.maximum(x, low), high)


def layer_norm(x, centre=mean, spread=mean):
    return (x - centre(x)) / f.sqrt(spread((x - centre(x)) ** 2) + 1e-5)


def keras_layer_norm(x):
    scale = f.rsqrt(mean((x - mean(x)) ** 2) + 1e-5) * WEIGHT
    return x * scale + (BIAS - mean(x) * scale)


def shifted(x, axis=-1):
    return x - reductions.max(x, axis, keepdims=True)


def total(x, axis=-1):
    return reductions.sum(x, axis, keepdims=True)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * (f.erf(x / ROOT_2) + 1) * 0.5, "gelu_erf"),
        (lambda x: (x / 2) * (1 + f.erf(x * (1 / ROOT_2))), "gelu_erf"),
        (lambda x: x * (0.5 * (1 + f.erf(x / ROOT_2))), "gelu_erf"),
        (lambda x: x * (0.5 * f.erf(x / ROOT_2) + 0.5), "gelu_erf"),
        (lambda x: (x * WEIGHT) * (f.erf(x * WEIGHT / ROOT_2) + 1) * 0.5, "multiply+gelu_erf"),
        (lambda x: 0.5 * x * (1 + f.tanh(SLOPE * (x + 0.044715 * x**3))), "gelu_tanh"),
        (lambda x: 0.5 * x * (1 + f.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))), "gelu_tanh"),
        (lambda x: 1 / (f.exp(-x) + 1), "sigmoid"),
        (lambda x: f.sigmoid(x) * x, "silu"),
        (lambda x: x / (1 + f.exp(-x)), "silu"),
        (lambda x: x * f.tanh(f.softplus(x)), "mish"),
        (lambda x: x * f.tanh(f.log(f.exp(x) + 1)), "mish"),
        (lambda x: clip(0.2 * x + 0.5, 0, 1), "hard_sigmoid"),
        (lambda x: clip(x + 3, 0, 6) / 6, "hard_sigmoid"),
        (lambda x: x * (clip(x + 3, 0, 6) / 6), "hard_swish"),
        (lambda x: x * clip(x + 3, 0, 6) / 6, "hard_swish"),
        (lambda x: layer_norm(x) * WEIGHT + BIAS, "LayerNorm+multiply+add"),
        (lambda x: layer_norm(x, lambda x: total(x) / 6, lambda x: total(x) / 6), "LayerNorm"),
        (lambda x: layer_norm(x, lambda x: mean(x, 1), lambda x: mean(x, 1)), "LayerNorm"),
        (keras_layer_norm, "LayerNorm+multiply+add"),
        (lambda x: WEIGHT * (x * (1 / f.sqrt(mean(x**2) + 1e-6))), "RMSNorm+multiply"),
        (lambda x: WEIGHT * x * (1e-6 + mean(x * x)) ** -0.5, "RMSNorm+multiply"),
        (lambda x: f.exp(shifted(x.mT, 1)) / total(f.exp(shifted(x.mT, 1)), 1), "Softmax"),
        (lambda x: shifted(x) - f.log(total(f.exp(shifted(x)))), "Softmax"),
    ],
)
def test_recognised(function, expected):
    assert steps(optimised(function, ("batch", 6, 6))) == [expected]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x * (f.erf(x / 1.41) + 1) * 0.5, "gelu"),
        (lambda x: x * (f.erf(x / ROOT_2) + 1) * 0.5000001, "gelu"),
        (lambda x: x * (f.erf(-x / ROOT_2) + 1) * 0.5, "gelu"),
        (lambda x: 0.5 * x * (1 + f.tanh(SLOPE * (x + 0.044715 * x**2))), "gelu"),
        (lambda x: x * f.sigmoid(1.702 * x), "silu"),
        (lambda x: x * clip(x + 3, 0, 5) / 6, "hard"),
        (lambda x: layer_norm(x, centre=lambda x: mean(x, 1)), "LayerNorm"),
        (lambda x: layer_norm(x, spread=lambda x: total(x) / 5), "Norm"),
        (lambda x: layer_norm(x, spread=total), "Norm"),
        (lambda x: layer_norm(x, *[lambda x: reductions.mean(x, -1)] * 2), "Norm"),
        (lambda x: x / f.sqrt(mean(x * x) + abs(WEIGHT)), "Norm"),
        (lambda x: f.exp(shifted(x)) / total(f.exp(shifted(x)), 0), "Softmax"),
    ],
)
def test_look_alike(function, name):
    assert name not in " ".join(steps(optimised(function, (6, 6, 6))))


def test_group_norm_spelled_as_instance_norm():
    def function(x):
        image = moveaxis(x, -1, 1)
        return moveaxis(reshape(instance_norm(reshape(image, (x.shape[0], 2, -1))), image.shape), 1, -1)

    assert ops(optimised(function, ("batch", 3, "width", 6), keeps=lambda node: True)) == ["GroupNorm"]


def test_the_parameters_of_that_instance_norm_apply_to_the_image():
    def function(x):
        image = moveaxis(x, -1, 1)
        normal = instance_norm(reshape(image, (x.shape[0], 2, -1)), noise(2), noise(2, seed=1))
        return moveaxis(reshape(normal, image.shape), 1, -1) * WEIGHT

    graph = optimised(function, ("batch", 3, 5, 6), keeps=lambda node: True)
    assert not {"View", "Reshape"} & set(ops(graph))


def test_group_norm_of_a_sum_of_images():
    def function(x):
        image = moveaxis(x, -1, 1) + 1
        return moveaxis(reshape(instance_norm(reshape(image, (x.shape[0], 2, -1))), image.shape), 1, -1)

    assert ops(optimised(function, ("batch", 3, "width", 6), keeps=lambda node: True)) == ["add", "GroupNorm"]


def halves(x):
    return narrow(x, -1, 0, 4), narrow(x, -1, 4, 4)


def test_rotary():
    def function(x, cos, sin):
        x = swapaxes(x, 1, 2)
        low, high = halves(x)
        return cos * x + concatenate([-high, low], -1) * sin

    assert steps(optimised(function, (2, "tokens", 3, 8), ("tokens", 8), ("tokens", 8))) == ["Rotary"]


def test_rotary_by_halves():
    def function(x, cos, sin):
        low, high = halves(x)
        return concatenate([cos * low - sin * high, sin * low + cos * high], -1)

    graph = optimised(function, (2, 3, "tokens", 10), ("tokens", 4), ("tokens", 4))
    assert steps(graph) == ["Concat", "Concat", "Rotary"]


@pytest.mark.parametrize("turn", [lambda low, high: [-low, high], lambda low, high: [high, -low]])
def test_rotary_look_alike(turn):
    graph = optimised(lambda x, cos, sin: x * cos + concatenate(turn(*halves(x)), -1) * sin, *[(2, 3, 5, 8)] * 3)
    assert "Rotary" not in steps(graph)
