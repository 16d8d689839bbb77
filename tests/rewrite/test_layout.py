"""Channels-first models end with no transposes inside, and convolutions absorb what surrounds them."""

import numpy as np
import pytest

from graphexec.ops import formulas as f
from graphexec.ops import reductions
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, concatenate, pad_constant, take
from graphexec.ops.resample import Pick, pad
from graphexec.ops.resizing import resize
from graphexec.ops.views import broadcast_to, moveaxis, narrow, reshape, transpose
from graphexec.ops.windows import Conv, Pool, Slide
from tests.arrays import noise
from tests.rewrite.checking import nodes_of, ops, optimised, steps

IMAGE = ("batch", 4, "height", 5)
WINDOW = (Slide(3, 1, 1, 1, 1),) * 2
BORDER = [(0, 0), (0, 0), (1, 2), (2, 1)]
A, B = noise(4, 1, 1), noise(4, 1, 1, seed=1)


def conv(x, seed=0):
    weights = x.graph.constant(noise(3, 3, x.shape[1], 4, seed=seed) / 6)
    return moveaxis(Conv(WINDOW)(moveaxis(x, 1, -1), weights), -1, 1)


def max_pool(x):
    return moveaxis(Pool("max", WINDOW)(moveaxis(x, 1, -1)), -1, 1)


def shuffle_channels(x):
    return reshape(moveaxis(reshape(x, (x.shape[0], 2, 2, *x.shape[2:])), 1, 2), x.shape)


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (lambda x: f.relu(x + A), ["Conv+add+maximum"]),
        (lambda x: f.relu((x + B - A) / abs(B) * A + B), ["Conv+add+maximum"]),
        (lambda x: x * noise(5), ["Conv+multiply"]),
        (lambda x: x * A + f.relu(x), ["Conv+multiply+maximum+add"]),
        (lambda x: x + conv(x, 1), ["Conv", "Conv+add"]),
        (lambda x: concatenate([x, max_pool(x)], 1), ["Conv", "Pool", "Concat"]),
        (lambda x: narrow(x, 1, 0, 2) * narrow(x, 1, 2, 2), ["Conv", "View", "View", "multiply"]),
        (lambda x: x * f.sigmoid(reductions.mean(x, (2, 3), True)), ["Conv", "Reduce+sigmoid", "multiply"]),
        (lambda x: pad_constant(x, BORDER), ["Conv"]),
        (lambda x: pad_constant(x, BORDER, 1), ["Conv", "Pad"]),
        (lambda x: pad_constant(x, [(0, 0), (1, 1), (0, 0), (0, 0)]), ["Conv", "Pad"]),
        (lambda x: max_pool(pad_constant(x, BORDER)), ["Conv", "Pad", "Pool"]),
        (shuffle_channels, ["Conv", "Reshape", "View", "Reshape"]),
        (lambda x: resize(x, [3], scales=[2]), ["Conv", "Pick"]),
        (lambda x: resize(x, [3], scales=[2], mode="linear"), ["Conv", "Blend"]),
    ],
)
def test_between_two_convolutions(between, expected):
    graph = optimised(lambda x: conv(between(conv(x)), 2), IMAGE, keeps=lambda node: True, tolerance=1e-4)
    assert ops(graph) == ["View", *expected, "Conv", "View"]


def test_padding_of_the_input_is_folded():
    assert steps(optimised(lambda x: conv(pad_constant(x, BORDER)), IMAGE)) == ["Conv"]


def test_an_infinite_scale_stays_out_of_the_weights():
    assert steps(optimised(lambda x: conv(x) * np.full((4, 1, 1), np.inf), IMAGE)) == ["Conv+multiply"]


def test_post_ops_move_before_a_reshape():
    def function(x):
        return f.gelu_erf(reshape(reshape(x, (-1, 8)) @ noise(8, 8), x.shape) + noise(8)) + x

    assert steps(optimised(function, ("batch", "tokens", 8))) == ["MatMul+add+gelu_erf+add"]


def test_post_ops_move_before_a_pixel_shuffle():
    def shuffled(x):
        batch, _, height, width = x.shape
        blocks = transpose(reshape(x, (batch, 2, 2, height, width)), (0, 1, 3, 4, 2))
        return f.relu(reshape(blocks, (batch, 2, height, 2 * width)))

    assert steps(optimised(lambda x: conv(shuffled(conv(x))), IMAGE, tolerance=1e-4)) == ["Conv+maximum", "Conv"]


def test_a_concat_has_the_layout_of_most_elements():
    graph = optimised(lambda x: conv(concatenate([conv(x), f.exp(x[:, :1])], 1)), IMAGE, tolerance=1e-4)
    assert [node.op.axis for node in nodes_of(graph, Concat)] == [3]


def test_the_best_class_is_found_where_the_classes_lie():
    assert ops(optimised(lambda x: conv(x).argmax(1), IMAGE)) == ["View", "Conv", "ArgReduce", "Reshape"]


def test_a_dense_layer_reads_rows_in_the_order_of_memory():
    graph = optimised(lambda x: f.relu(x.swapaxes(0, 1) @ noise(8, 8)).swapaxes(0, 1), ("batch", "tokens", 8))
    assert ops(graph) == ["MatMul+maximum"]


def test_repeated_heads_are_multiplied_without_a_copy():
    def function(q, k):
        batch, _, tokens, features = k.shape
        return q @ reshape(broadcast_to(k[:, :, None], (batch, 2, 3, tokens, features)), (batch, 6, -1, features)).mT

    (product,) = nodes_of(optimised(function, (2, 6, 4, 8), (2, 2, "tokens", 8)), MatMul)
    assert product.inputs[1].shape[:3] == (2, 2, 3)
    assert product.inputs[1].op.walks[2].source is None


def test_taking_from_a_transpose_copies_only_what_is_taken():
    graph = optimised(lambda x: take(f.tanh(x).T, np.array([4, 0, 3]), 0).T, (7, 6))
    assert ops(graph) == ["tanh", "Take"]


def test_unfolding_patches_is_one_copy():
    def function(x):
        patches = transpose(reshape(moveaxis(f.tanh(x), -1, 1), (5 * 3, 2, 4, 2)), (0, 2, 1, 3))
        return transpose(reshape(patches, (5, 12, 4)), (2, 1, 0))

    assert ops(optimised(function, (1, 6, 8, 5))).count("View") == 1


@pytest.mark.parametrize("shape", [(4, 6), (3, 8), (2, 2, 6), (12, 2), (3, 2, 4)])
def test_a_reshape_between_transposes_keeps_its_meaning(shape):
    optimised(lambda x: transpose(reshape(x.T, shape)), (4, 6))
    optimised(lambda x: transpose(reshape(x[::2, 1:].T, shape))[1:], (8, 7))


def test_an_enlargement_and_its_border_are_one_step():
    def function(x):
        return pad(resize(x, (2, 3), (8, 10)), [(0, 0), (0, 0), (1, 2), (2, 1)], "reflect")

    assert steps(optimised(function, (2, 3, 4, 5), keeps=lambda node: isinstance(node.op, Pick))) == ["Pick"]


@pytest.mark.parametrize(("width", "rows"), [(32, [1, 6]), (8, [6])])
def test_features_that_rows_share_are_multiplied_once(width, rows):
    def function(shared, own):
        joined = concatenate([own, broadcast_to(shared, (shared.shape[0], 6, width)), f.tanh(own)], -1)
        return joined @ noise(width + 10, 7)

    graph = optimised(function, ("batch", 1, width), ("batch", 6, 5))
    assert sorted(node.outputs[0].shape[1] for node in nodes_of(graph, MatMul)) == rows


@pytest.mark.parametrize(("slide", "count"), [(Slide(1), 2), (Slide(3, 1, 1, 1, 1), 1)])
def test_a_global_feature_is_convolved_once_if_the_window_is_one_pixel(slide, count):
    def function(shared, own):
        joined = concatenate([broadcast_to(shared, (2, 9, 40)), own], -1)
        return Conv((slide,))(joined, own.graph.constant(noise(slide.taps, 45, 7) / 4))

    assert len(nodes_of(optimised(function, (2, 1, 40), (2, 9, 5)), Conv)) == count
