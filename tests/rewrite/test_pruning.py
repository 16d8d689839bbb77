"""Rows that nothing reads are not computed."""

import numpy as np
import pytest

from graphexec.ops import formulas as f
from graphexec.ops.attention import Attention
from graphexec.ops.matmul import MatMul
from graphexec.ops.norms import LayerNorm, softmax
from graphexec.ops.scatter import take_along_axis
from graphexec.ops.views import reshape, select, swapaxes
from tests.arrays import noise
from tests.rewrite.checking import nodes_of, optimised

TOKENS, MASK = ("batch", "tokens", 8), ("tokens", "tokens")


def dense(x, seed):
    return x @ (noise(8, 8, seed=seed) / 3) + noise(8, seed=seed)


def layer(x, mask):
    q, k, v = (swapaxes(reshape(dense(x, seed), (*x.shape[:2], 2, 4)), 1, 2) for seed in range(3))
    x = x + reshape(swapaxes(softmax(q @ swapaxes(k, 2, 3) + mask) @ v, 1, 2), x.shape)
    return x + f.gelu_erf(dense(LayerNorm(1e-5)(x), 3))


def rows_computed(graph, kind):
    return [str(node.outputs[0].shape[-2]) for node in nodes_of(graph, kind)]


@pytest.mark.parametrize("position", [lambda x: 0, lambda x: x.shape[1] - 1])
def test_the_last_layer_computes_one_token(position):
    graph = optimised(lambda x, mask: select(layer(layer(x, mask), mask), 1, position(x)), TOKENS, MASK)
    assert rows_computed(graph, Attention) == ["tokens", "1"]
    assert rows_computed(graph, MatMul) == ["tokens", "tokens", "1", "tokens", "1"]


@pytest.mark.parametrize("other", [lambda y: y, lambda y: select(y, 1, y.shape[1] - 1)])
def test_other_readers_keep_every_row(other):
    graph = optimised(lambda x: (select(dense(x, 0), 1, 0), other(dense(x, 0))), TOKENS)
    assert rows_computed(graph, MatMul) == ["tokens"]


def test_one_feature_of_a_norm_needs_the_others():
    graph = optimised(lambda x: select(LayerNorm(1e-5)(x), 2, 0), TOKENS)
    assert nodes_of(graph, LayerNorm)[0].outputs[0].shape[-1] == 8


def test_a_run_of_tokens_is_computed_alone():
    graph = optimised(lambda x, mask: layer(layer(x, mask), mask)[:, -4:], ("batch", 9, 8), (9, 9))
    assert rows_computed(graph, Attention) == ["9", "4"]
    graph = optimised(lambda x, mask: layer(x, mask)[:, 1:], ("batch", 9, 8), (9, 9))
    assert rows_computed(graph, Attention) == ["9"]


def test_every_other_token_is_no_run():
    graph = optimised(lambda x, mask: layer(x, mask)[:, 1:6:2], ("batch", 9, 8), (9, 9))
    assert rows_computed(graph, Attention) == ["9"]


@pytest.mark.parametrize(("offset", "columns"), [(20, 9), (0, 40)])
def test_only_the_relative_positions_in_reach_are_multiplied(offset, columns):
    distances = np.arange(5)[:, None] - np.arange(5) + offset
    graph = optimised(lambda x: take_along_axis(x @ noise(8, 40), distances[None], 2), (2, 5, 8))
    assert [node.outputs[0].shape[-1] for node in nodes_of(graph, MatMul)] == [columns]
