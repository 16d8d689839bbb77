"""Rows are called independent only where batches of them give the same results."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.builder.jit import FunctionSource
from graphexec.builder.pytrees import take_apart
from graphexec.rewrite.independence import dependence
from tests.arrays import noise

X = noise(12, 4, 6)
W = noise(6, 6)


def obstacle(function):
    source = FunctionSource(function, take_apart(((X,), {}), lambda item: item is X, []), [X])
    return dependence(source, [X.shape], {5, 2})


def attention_with_time_first(x):
    tokens = (x.swapaxes(0, 1).reshape(-1, 6) @ W).reshape(4, -1, 3).swapaxes(0, 1)
    return (gx.softmax(tokens @ tokens.mT) @ tokens).reshape(x.shape[0], -1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: gx.layer_norm(gx.gelu(x @ W), (6,)),
        lambda x: gx.max_pool1d(gx.conv1d(x, noise(5, 4, 3)), 2).mean(-1),
        lambda x: gx.concatenate([gx.ones((x.shape[0], 1, 6)), x], 1).cumsum(1)[:, -1],
        lambda x: gx.take(W, x.argmax(-1), 0),
        lambda x: gx.take_along_axis(x, gx.topk(x, 2)[1], -1),
        lambda x: gx.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], is_causal=True),
        lambda x: gx.pad(x, [(0, 0), (1, 1), (0, 0)]),
        attention_with_time_first,
    ],
)
def test_independent_rows(function):
    assert obstacle(function) is None
    compiled = gx.jit(function)
    np.testing.assert_allclose(np.concatenate([compiled(X[:5]), compiled(X[5:])]), compiled(X), atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x > 3 * x.std(0),
        lambda x: gx.softmax(x, 0),
        lambda x: x.cumsum(0),
        lambda x: x[::-1],
        lambda x: x - x[:1],
        lambda x: gx.roll(x, 1, 0),
        lambda x: gx.sort(x, 0),
        lambda x: x / x.shape[0],
        lambda x: x + gx.arange(x.shape[0])[:, None, None],
        lambda x: x + x.graph.constant(noise(99, 1, 1))[: x.shape[0]],
        lambda x: x + noise(12, 1, 1),
        lambda x: x + 1 if x.shape[0] == 2 else x,
        lambda x: x.swapaxes(0, 1).reshape(x.shape),
        lambda x: (x.swapaxes(0, 1).reshape(-1, 6) + x.reshape(-1, 6)).reshape(x.shape),
        lambda x: (x[:, 0] @ x[:, 0].T).sum(1),
        lambda x: gx.take(x, (x[:, 0, 0] > 0).astype("int64"), 0),
        lambda x: gx.gather(x.graph.constant(noise(99, 6)), 1, x.argmax(-1)),
        lambda x: gx.conv1d(x.swapaxes(0, 2), noise(4, 4, 3), padding=1).swapaxes(0, 2),
        lambda x: gx.concatenate([x, x]).reshape(x.shape[0], -1),
        lambda x: gx.pad(x, [(1, 0), (0, 0), (0, 0)])[:-1],
        lambda x: x.reshape(-1, 6),
        lambda x: x.sum(),
    ],
)
def test_rows_that_may_not_be_split(function):
    assert obstacle(function)
