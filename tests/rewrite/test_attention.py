"""Attention is recognised whichever way its scale, masks and heads are spelled."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops import formulas as f
from graphexec.ops.attention import Attention, repeat_heads
from graphexec.ops.functional.counting import tri, triu
from graphexec.ops.movement import concatenate, iota
from graphexec.ops.norms import softmax
from graphexec.ops.views import broadcast_to, reshape, swapaxes
from tests.arrays import noise
from tests.rewrite.checking import nodes_of, ops, optimised, steps

QUERIES, KEYS, MASK = ("batch", 4, "queries", 8), ("batch", 4, "keys", 8), ("batch", 1, "queries", "keys")
LOWEST = float(np.finfo(np.float32).min)


def turned(x):
    return swapaxes(x, -1, -2)


def guarded(weights):
    return f.where(f.isnan(weights), 0, weights)


def flat(x):
    return reshape(x, (-1, *x.shape[2:]))


def with_merged_heads(q, k, v, m):
    scores = reshape(flat(q) @ turned(flat(k)), (*q.shape[:3], k.shape[2])) + m
    return reshape(softmax(flat(scores)) @ flat(v), q.shape)


@pytest.mark.parametrize(
    ("function", "mask_steps"),
    [
        (lambda q, k, v, m: softmax(q @ turned(k)) @ v, []),
        (lambda q, k, v, m: softmax(m + q @ turned(k) / 3) @ v, []),
        (lambda q, k, v, m: softmax((q * 0.6) @ (turned(k) * 0.6) + m) @ v, []),
        (lambda q, k, v, m: softmax(q @ turned(k / 3) + broadcast_to(m, (*q.shape[:3], k.shape[2]))) @ v, []),
        (lambda q, k, v, m: softmax((q @ turned(k) - m) * 0.3) @ v, ["negative+multiply"]),
        (lambda q, k, v, m: softmax(f.where(m > 0, q @ turned(k), LOWEST)) @ v, ["less+where"]),
        (lambda q, k, v, m: softmax(f.where(m > 0, -np.inf, q @ turned(k)) + m) @ v, ["less+where+add"]),
        (lambda q, k, v, m: softmax(f.maximum(q @ turned(k) + m, LOWEST)) @ v, ["maximum"]),
        (lambda q, k, v, m: guarded(softmax(q @ turned(k) + f.where(m > 0, 0, -np.inf))) @ v, ["less+where"]),
        (with_merged_heads, []),
        (lambda q, k, v, m: softmax(f.tanh(q @ turned(k) * 0.3 / 2) * 2 + m) @ v, []),
    ],
)
def test_spellings(function, mask_steps):
    graph = optimised(function, QUERIES, KEYS, KEYS, MASK)
    assert ops(graph) == [*mask_steps, "Attention"]
    assert all(mask.shape[1] == 1 for mask in nodes_of(graph, Attention)[0].inputs[3:])


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, m: softmax(q @ turned(k), 2) @ v,
        lambda q, k, v, m: softmax(q @ turned(k)).astype("float16").astype("float32") @ v,
        lambda q, k, v, m: softmax(q @ noise(8, 5)) @ noise(5, 8),
        lambda q, k, v, m: softmax(f.tanh(q @ turned(k) + m)) @ v,
        lambda q, k, v, m: softmax(f.where(m > 0, q @ turned(k), -1e30) / 8) @ v,
        lambda q, k, v, m: softmax(q @ turned(k) * m) @ v,
        lambda q, k, v, m: softmax(m - q @ turned(k)) @ v,
        lambda q, k, v, m: softmax(2 / (q @ turned(k))) @ v,
        lambda q, k, v, m: softmax(f.where(m > 0, q @ turned(k), -5)) @ v,
        lambda q, k, v, m: f.where(m > 0, 0, softmax(q @ turned(k))) @ v,
        lambda q, k, v, m: (softmax(q @ turned(k)) @ v, softmax(q @ turned(k))),
    ],
)
def test_look_alikes(function):
    assert "Attention" not in steps(optimised(function, QUERIES, KEYS, KEYS, MASK))


@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
def test_a_selected_fill_hides_any_score(fill):
    q, k, v = noise(2, 8), noise(6, 8, seed=1), noise(6, 8, seed=2)
    k[1], k[4] = np.nan, np.inf
    seen = np.isfinite(k[:, 0])
    y = gx.jit(lambda q, k, v, seen: softmax(f.where(seen, q @ k.T, fill) / 2) @ v)(q, k, v, seen)
    weights = np.exp(q @ k[seen].T / 2)
    np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True) @ v[seen], atol=1e-6)


def causal(s, k=0):
    return tri(s.graph, *s.shape[2:], k)


def future(s):
    return iota(s.graph, s.shape[3]) > iota(s.graph, s.shape[2])[:, None]


@pytest.mark.parametrize(
    ("masked", "operands"),
    [
        (lambda s, m: f.where(causal(s), s, LOWEST), ["ends"]),
        (lambda s, m: f.where(future(s), -np.inf, s), ["ends"]),
        (lambda s, m: s + triu(gx.full_like(s[0, 0], -np.inf), 1) + m, ["mask", "ends"]),
        (lambda s, m: f.where(causal(s, 2) & (m > -1), s, -np.inf), ["mask", "ends"]),
        (lambda s, m: f.where(causal(s) & (m > 0), s, LOWEST), ["mask"]),
        (lambda s, m: f.where(causal(s, -1), s, LOWEST), ["mask"]),
        (lambda s, m: f.where(future(s), s, -np.inf), ["mask"]),
        (lambda s, m: f.where((iota(s.graph, s.shape[2])[:, None] >= 0) & (m > 0), s, LOWEST), ["mask"]),
    ],
)
def test_a_causal_mask_is_not_stored(masked, operands):
    def function(q, k, v, m):
        return softmax(masked(q @ turned(k), m)) @ v

    (node,) = nodes_of(optimised(function, QUERIES, KEYS, KEYS, ("batch", 1, 1, "keys")), Attention)
    assert list(node.op.optional) == operands


@pytest.mark.parametrize("leading", [(), ("batch",), (2, "batch", 3)])
def test_other_ranks(leading):
    shapes = [(*leading, "tokens", 8)] * 3 + [(*leading[-1:], 1, "tokens")]
    assert steps(optimised(lambda q, k, v, m: softmax(q @ turned(k) + m) @ v, *shapes)) == ["Attention"]


@pytest.mark.parametrize("heads", [1, 2])
def test_a_cache_of_shared_heads_is_not_repeated(heads):
    def function(q, past, new):
        cache = concatenate([past, swapaxes(new, 1, 2)], 2)
        return softmax(q @ (turned(repeat_heads(cache, 4)) * 0.5)) @ repeat_heads(cache, 4), cache

    graph = optimised(function, QUERIES, ("batch", heads, "past", 8), ("batch", "queries", heads, 8))
    assert steps(graph) == ["Concat", "Attention"]
    assert nodes_of(graph, Attention)[0].inputs[1] is graph.outputs["y1"]


def test_heads_that_are_tiled_stay_repeated():
    def function(q, k):
        tiled = reshape(broadcast_to(reshape(k, (2, 1, 2, 5, 8)), (2, 2, 2, 5, 8)), q.shape)
        return softmax(q @ turned(tiled)) @ tiled

    assert nodes_of(optimised(function, (2, 4, 5, 8), (2, 2, 5, 8)), Attention)[0].inputs[1].shape[1] == 4


def test_layers_share_one_mask_and_merge_their_projections():
    def function(x, m):
        for layer in range(2):
            q, k, v = (x @ (noise(8, 8, seed=3 * layer + part) / 4) for part in range(3))
            q, k, v = (swapaxes(reshape(y, (*x.shape[:2], 2, 4)), 1, 2) for y in ((q + noise(8)) * 0.5, k, v))
            x = reshape(swapaxes(softmax(f.where(m > 0, q @ turned(k), LOWEST)) @ v, 1, 2), x.shape)
        return x

    graph = optimised(function, ("batch", "tokens", 8), ("batch", 1, 1, "tokens"))
    assert sorted(steps(graph)) == ["Attention", "Attention", "MatMul+add", "MatMul+add", "less+where"]


def test_half_precision_with_a_float32_softmax():
    def function(q, k, v, m):
        return softmax((q @ turned(k) * 0.25 + m).astype("float32")).astype("float16") @ v

    graph = optimised(function, QUERIES, KEYS, KEYS, MASK, dtype="float16", tolerance=1e-2)
    assert steps(graph) == ["cast"] * 2 + ["Attention", "cast"]
