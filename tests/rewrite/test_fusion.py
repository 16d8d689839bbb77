"""Chains form where they can, on the right head, and devices get only ops that they asked for."""

import functools

import pytest

from graphexec.ir.data import Data
from graphexec.ir.graph import Origin
from graphexec.ops import formulas as f
from graphexec.ops.matmul import MatMul
from graphexec.ops.norms import LayerNorm, softmax
from graphexec.rewrite import declined_fusions, optimise
from graphexec.rewrite.fusion import MOST_LINKS, MOST_OPERANDS
from tests.arrays import noise
from tests.rewrite.checking import nodes_of, optimised, steps, traced

W, V, BIAS = noise(6, 6), noise(6, 6, seed=1), noise(6)
ROWS = ("rows", 6)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: f.relu(x @ W + BIAS + y), ["MatMul+add+add+maximum"]),
        (lambda x, y: f.where(x @ W > 0, x @ W, y), ["MatMul+less+where"]),
        (lambda x, y: f.relu((x @ W + BIAS) + (y @ V + BIAS)), ["MatMul+add", "MatMul+add+add+maximum"]),
        (lambda x, y: (x @ W, f.relu(x @ W)), ["MatMul", "maximum"]),
        (lambda x, y: x @ W[:, :1] + y, ["MatMul", "add"]),
        (lambda x, y: x @ W + softmax(x @ W), ["MatMul", "Softmax+add"]),
        (lambda x, y: f.tanh(x) @ W + f.tanh(x), ["tanh", "MatMul+add"]),
        (lambda x, y: f.exp(x[:, :1]) * y, ["exp", "multiply"]),
        (lambda x, y: f.silu(x @ W + BIAS) * (x @ V), ["MatMul+add", "silu+multiply"]),
        (lambda x, y: (x @ W, x @ V), ["MatMul", "MatMul"]),
    ],
)
def test_chains(function, expected):
    assert steps(optimised(function, ROWS, ROWS)) == expected


def test_the_running_value_comes_first():
    (node,) = nodes_of(optimised(lambda x, y: f.maximum(0, y + (BIAS + x @ W)), ROWS, ROWS), MatMul)
    assert [link.sources for link in node.op.chain] == [(0, 1), (4, 2), (5, 3)]


def test_long_chains_are_cut():
    def function(x):
        sums = functools.reduce(lambda y, seed: y + noise(6, seed=seed), range(100), x @ W)
        return functools.reduce(lambda y, _: f.sin(y), range(100), sums)

    fused = [node for node in optimised(function, ROWS).live_nodes() if node.inputs]
    assert max(len(node.op.chain) for node in fused) == MOST_LINKS
    assert max(len(node.inputs) - node.op.arity for node in fused) == MOST_OPERANDS


def test_depth_needs_no_recursion():
    graph = traced(lambda x: functools.reduce(lambda y, _: f.sigmoid(y.T + 1) * 3, range(1500), x), ROWS)
    assert len(steps(optimise(graph))) == -(-4500 // MOST_LINKS)


def test_origins_are_joined():
    def function(x):
        x.graph.origin = (Origin("dense", "MatMul"),)
        product = x @ W
        x.graph.origin = (Origin("act", "Relu"),)
        return f.relu(product)

    assert [origin.name for origin in optimised(function, ROWS).outputs["y0"].node.origin] == ["dense", "act"]


def test_declined_fusions_say_why():
    graph = optimised(lambda x, y: (x @ W, f.relu(x @ W), y @ W[:, :1] + y), ROWS, ROWS)
    assert list(declined_fusions(graph).values()) == [
        "the result of MatMul is needed elsewhere too",
        "it is wider than the result of MatMul",
    ]


def test_large_weights_are_not_read(monkeypatch):
    graph = traced(lambda x: (x @ noise(64, 64)) * (x @ noise(64, 64, seed=1)), ("rows", 64))
    sizes, read = [0], Data.array
    monkeypatch.setattr(Data, "array", lambda data: sizes.append(data.size) or read(data))
    assert steps(optimise(graph)) == ["MatMul", "multiply"]
    assert max(sizes) < 64 * 64


def test_what_the_device_lacks_is_expanded_and_fused():
    graph = optimised(lambda x: f.silu(LayerNorm(1e-5)(x)), ROWS, keeps=lambda node: node.op.name != "LayerNorm")
    assert steps(graph) == ["Reduce", "subtract", "RMSNorm+silu"]
