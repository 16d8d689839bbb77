"""Views and elementwise maths come down to one spelling."""

import numpy as np
import pytest

from graphexec.ir.evaluate import evaluate
from graphexec.ir.size import equal
from graphexec.ops import formulas as f
from graphexec.ops.movement import concatenate, iota, take
from graphexec.ops.views import broadcast_to, expand_dims, narrow, reshape, swapaxes, transpose
from graphexec.rewrite import optimise
from tests.rewrite.checking import ops, optimised, steps, traced


def transposed_through_three_axes(x):
    batch, heads, tokens, features = x.shape
    return reshape(swapaxes(reshape(x, (batch * heads, tokens, features)), 1, 2), (batch, heads, features, tokens))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: swapaxes(transposed_through_three_axes(x), 2, 3), []),
        (lambda x: swapaxes(reshape(transpose(x, (0, 3, 1, 2)), (x.shape[0], 6, -1)), 1, 2), ["Reshape"]),
        (lambda x: swapaxes(expand_dims(x, 0), 0, 2), ["Reshape", "View"]),
        (lambda x: swapaxes(expand_dims(x, 0), 0, 1), ["Reshape"]),
        (lambda x: reshape(swapaxes(x, 1, 2), (x.shape[0], -1)), ["View", "Reshape"]),
        (lambda x: (x * 1 + -0.0 - np.zeros(6)) / 1, []),
        (lambda x: abs(x) + 0, ["abs"]),
        (lambda x: x - np.zeros((2, 1, 1, 1, 1)), ["View"]),
        (lambda x: f.where(True, x, -x), []),
        (lambda x: f.where(~(x < 0) & True, x, 2.0), ["less+where"]),
        (lambda x: x**2, ["multiply"]),
        (lambda x: abs(x) ** 0.5, ["abs+sqrt"]),
        (lambda x: 1 / f.sqrt(abs(x)), ["abs+rsqrt"]),
        (lambda x: abs(x) ** -1.25, ["abs+sqrt+sqrt+multiply+divide"]),
        (lambda x: x**4, ["multiply+multiply+multiply"]),
        (lambda x: x**2.4, ["power"]),
        (lambda x: x / 8, ["multiply"]),
        (lambda x: x / 41, ["divide"]),
        (lambda x: f.exp(broadcast_to(x, (5, *x.shape))), ["exp", "Reshape", "View"]),
        (lambda x: x.astype("float64").astype("float32"), []),
        (lambda x: (x < 0).astype("int64").astype("float32"), ["less+cast"]),
        (lambda x: x.astype("float16").astype("float32"), ["cast+cast"]),
        (lambda x: x.astype("int64").astype("bool"), ["cast+cast"]),
        (lambda x: concatenate([-x, x], 1)[:, 4:], []),
        (lambda x: concatenate([x, x], 1)[:, 3:5], ["Concat", "View"]),
        (lambda x: take(x, [1, 3, 5], 3), ["View"]),
        (lambda x: take(x, [1, 3, 4], 3), ["Take"]),
        (lambda x: take(x, [-1, 0, 1], 3), ["Take"]),
    ],
)
def test_what_is_left(function, expected):
    assert ops(optimised(function, ("batch", 4, "tokens", 6))) == expected


def test_int64_does_not_survive_float64():
    graph = optimise(traced(lambda x: x.astype("float64").astype("int64"), (1,), dtype="int64"))
    assert evaluate(graph, {"x": np.array([2**53 + 1])})["y0"] == 2**53


@pytest.mark.parametrize(
    "positions",
    [
        lambda graph, past, count: iota(graph, count) + past,
        lambda graph, past, count: narrow(graph.constant(np.arange(64)[None]), 1, past, count),
    ],
)
def test_a_range_of_rows_is_a_view(positions):
    def embed(table, past, x):
        return take(table, positions(x.graph, past.shape[0], x.shape[0]), 0)

    assert steps(optimised(embed, (64, 4), ("past",), ("tokens",))) == []


def test_a_range_past_the_end_stays_an_error():
    graph = traced(lambda table, x: take(table, iota(x.graph, x.shape[0]), 0), (2, 4), ("tokens",))
    assert steps(optimise(graph)) == ["Take"]


def test_sizes_found_equal_late_still_cancel():
    def function(x, y):
        whole = narrow(x, 0, 0, y.shape[0])
        equal(x.shape[0], y.shape[0])
        return whole

    assert ops(optimise(traced(function, ("a", 2), ("b",)))) == []


@pytest.mark.parametrize(("count", "expected"), [(100, ["add"]), (1100, ["subtract+abs+add"])])
def test_a_table_that_outgrows_its_constants_is_folded_if_modest(count, expected):
    def function(x):
        positions = x.graph.constant(np.arange(count, dtype=np.float32))
        return x + abs(broadcast_to(positions, (count, count)) - positions[:, None])

    assert steps(optimised(function, (count, count))) == expected
