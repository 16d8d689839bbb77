"""Where 16-bit floats are rounded, and where they stay float32."""

import numpy as np
import pytest

from graphexec.ir.evaluate import evaluate
from graphexec.ops import formulas as f
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Take, concatenate, take
from graphexec.ops.quantised import dequantize
from graphexec.rewrite import optimise
from tests.arrays import noise
from tests.rewrite.checking import nodes_of, optimised, steps, traced

W = noise(8, 8) / 3


@pytest.mark.parametrize(("dtype", "between"), [("float16", ""), ("bfloat16", "+cast+cast")])
def test_only_the_ends_are_converted(dtype, between):
    def function(x):
        weights = x.graph.constant(W, x.dtype)
        return f.silu(x @ weights)[1:] @ weights

    graph = optimised(function, (5, 8), dtype=dtype, tolerance=2e-2)
    assert "+".join(steps(graph)) == f"cast+MatMul+silu{between}+MatMul+cast"
    assert all(x.dtype == np.float32 for node in nodes_of(graph, MatMul) for x in node.inputs)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x + 1 - x, 1),
        (lambda x: concatenate([x + 1, x])[:1] - x, 1),
        (lambda x: x + 1 == x, True),
        (lambda x: (x + 1).astype("int32"), 4096),
        (lambda x: (x.astype("float32") + 1).astype("float16") - x, 0),
    ],
)
def test_what_rounds(function, expected):
    graph = optimise(traced(function, (1,), dtype="float16"))
    assert evaluate(graph, {"x": np.float16([4096])})["y0"] == expected


def test_a_table_stays_narrow():
    graph = optimise(traced(lambda ids: f.exp(take(noise(300, 8).astype("float16"), ids, 0)), (3,), dtype="int64"))
    assert nodes_of(graph, Take)[0].inputs[0].dtype == np.float16


def test_weights_in_blocks_stay_packed():
    def function(x):
        weights = x.graph.constant(noise(32, 4) * 30, np.dtype("int8"))
        return x @ dequantize(weights, x.graph.constant(abs(noise(2, 4)) / 99, x.dtype), axis=0, block_size=16)

    graph = optimised(function, (3, 32), dtype="float16", tolerance=1e-2, keeps=lambda node: True)
    assert steps(graph) == ["cast", "BlockMatMul+cast"]
