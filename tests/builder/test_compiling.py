"""Compiled graphs and functions give what the same graphs give in NumPy."""

import copy
import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import graphexec as gx
from tests.arrays import ones
from tests.builder.cases import CASES, differentiated, in_numpy


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_at_two_sizes(case):
    graph, feeds = differentiated(case, "float32")
    model = gx.compile(graph)
    for first in (feeds["x0"], np.concatenate([feeds["x0"], feeds["x0"][:2] * 0.9])):
        actual, expected = model.run(feeds | {"x0": first}), in_numpy(graph, feeds | {"x0": first})
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], 2e-4, 2e-4, err_msg=name, strict=True)


def test_a_model_is_the_graph_as_it_stood():
    graph = gx.Graph()
    x = graph.input("x", ("batch", 2))
    graph.output("y", gx.concatenate([x, x]))
    model = gx.compile(graph)
    graph.output("z", x[7] + graph.input("later", (2,)))
    assert [(info.name, info.shape) for info in model.outputs] == [("y", ("2*batch", 2))]
    assert model.run({"x": ones(0, 2)})["y"].shape == (0, 2)


@pytest.mark.parametrize("case", ["slices of the batch", "rnn", "arange"])
def test_graphs_and_models_can_be_pickled(case):
    graph, feeds = differentiated(case, "float32")
    model = gx.compile(graph)
    np.testing.assert_equal(pickle.loads(pickle.dumps(model)).run(feeds), model.run(feeds))
    np.testing.assert_equal(gx.compile(copy.deepcopy(graph)).run(feeds), model.run(feeds))


def test_sizes_that_agreed_once_are_still_checked():
    graph = gx.Graph()
    graph.output("y", graph.input("a", ("n",)).sum() + graph.input("b", ("n",)).sum())
    model = gx.compile(graph)
    assert model.run({"a": ones(2), "b": ones(2)})["y"] == 4
    with pytest.raises(gx.Error, match='n = 2 as in "a"'):
        model.run({"a": ones(2), "b": ones(3)})


@pytest.mark.parametrize("function", [lambda x: gx.pad(x, 1, "edge"), lambda x: gx.interpolate(x[None, None], 4)])
def test_nothing_is_read_from_an_axis_that_turns_out_empty(function):
    graph = gx.Graph()
    graph.output("y", function(graph.input("x", ("n",))))
    with pytest.raises(gx.Error, match="n = 0"):
        gx.compile(graph).run({"x": ones(0)})


def test_a_bad_index_names_the_line_that_uses_it():
    graph = gx.Graph()
    graph.output("y", gx.embedding(graph.input("ids", (1,), "int64"), ones(3, 2)))
    with pytest.raises(IndexError, match=r"test_compiling.py:\d+"):
        gx.compile(graph).run({"ids": np.array([3])})


def counted(function):
    def traced(*arguments, **options):
        calls.append(None)
        return function(*arguments, **options)

    calls = []
    return gx.jit(traced), calls


def test_jit_traces_once_for_all_sizes():
    block, calls = counted(lambda x, w, b: gx.relu(x @ w + b))
    for batch, depth, width in [(4, 4, 4), (1, 3, 5), (7, 2, 1), (0, 3, 2)]:
        np.testing.assert_array_equal(
            block(ones(batch, depth), ones(depth, width), -ones(width)), ones(batch, width) * (depth - 1)
        )
    assert len(calls) == 1
    with pytest.raises(gx.Error, match=r"\(2, 3\) and \(4, 5\)"):
        block(ones(2, 3), ones(4, 5), ones(5))


def test_jit_fixes_only_the_sizes_that_must_be_numbers():
    scaled, calls = counted(lambda x: x / math.sqrt(x.shape[-1]))
    assert scaled(ones(2, 4))[0, 0] == 0.5
    first = len(calls)
    assert scaled(ones(9, 4))[8, 0] == 0.5
    assert len(calls) == first
    assert scaled(ones(2, 16))[0, 0] == 0.25


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[0] == 3 else x,
        lambda x: x + 1 if x.shape != (3, 2) else x,
        lambda x: x + 1 if x.shape[0] == x.shape[1] else x,
        lambda x: x + 1 if x.shape[0] > 2 else x,
        lambda x: sum(row for row in x),
        lambda x: x.squeeze(),
        lambda x: x[:2] * x.shape[0],
        lambda x: x + 1 if x.shape[0] in {3, 4} else x,
        lambda x: x * {3: 5, 1: 7}.get(x.shape[0], 1),
        lambda x: x * {(3, 2): 5}.get(x.shape, 1),
        lambda x: x * {"3": 5}.get(f"{x.shape[0]}", 1),
        lambda x: x * len({x.shape[0] * 2, x.shape[1] + 4}),
        lambda x: x + 1 if x.shape[0] == np.int64(3) or x.shape[0] == 4.0 else x,
        lambda x: x + 1 if x.shape[0] % 2 == 0 else x,
        lambda x: x * np.arange(9, dtype="float32")[x.shape[0]],
        lambda x: x * np.linspace(0, 1, x.shape[0], dtype="float32")[:, None],
        lambda x: x * np.float32(np.sqrt(x.shape[0])),
        lambda x: x * x.shape[0].bit_length(),
    ],
)
def test_jit_follows_decisions_on_sizes(function):
    compiled = gx.jit(function)
    for length in (2, 3, 1, 4, 3):
        np.testing.assert_array_equal(compiled(ones(length, 2)), function(ones(length, 2)), strict=True)


class Timeout(AssertionError):
    pass


@pytest.mark.parametrize("kind", [TimeoutError, Timeout, RuntimeError, ValueError, KeyError])
def test_jit_lets_other_exceptions_through_at_once(kind):
    errors = [kind()]

    def interrupted_once(x):
        if errors:
            raise errors.pop()
        return x

    with pytest.raises(kind):
        gx.jit(interrupted_once)(ones(2, 3))


def test_a_graph_takes_its_sizes_to_divide():
    graph = gx.Graph()
    (length,) = graph.input("x", ("n",)).shape
    assert length % 2 == 0 and length != 1 and length not in {2, 3}
    assert len(graph.scope.requirements()) == 1


class Pair(NamedTuple):
    w: object
    b: object


def test_jit_takes_and_gives_nests():
    double = gx.jit(lambda x: 2 * x)

    @gx.jit(threads=1)
    def step(layers, x, *, rate):
        w, b = layers["first"]
        loss = gx.sum(double(x) * w + b)
        return loss, None, {"first": Pair(*(p - rate * g for p, g in zip((w, b), gx.grad(loss, [w, b]), strict=True)))}

    for rate in (0.5, 1, np.float32(2)):
        loss, nothing, layers = step({"first": Pair(ones(2), ones(1))}, ones(2), rate=rate)
        assert (loss, nothing, layers["first"].w.tolist(), layers["first"].b) == (
            6,
            None,
            [1 - 2 * rate] * 2,
            1 - 2 * rate,
        )
    with pytest.raises(gx.Error, match="neither an array"):
        double({1})


def test_a_model_can_be_pickled_after_its_weights_are_packed():
    graph = gx.Graph()
    graph.output("y", graph.input("x", (2, 64)) @ np.arange(4096, dtype=np.float32).reshape(64, 64))
    model, feeds = gx.compile(graph), {"x": ones(2, 64)}
    expected = model.run(feeds)
    np.testing.assert_equal(pickle.loads(pickle.dumps(model)).run(feeds), expected)
