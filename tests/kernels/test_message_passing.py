"""Rows that are taken, weighted and added up by the edges of a graph."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.errors import OutOfRangeError
from graphexec.ops.movement import take
from graphexec.ops.scatter import scatter, scatter_nd
from graphexec.ops.views import broadcast_to, reshape
from tests.kernels.harness import check, implementations, normal, run, whole_numbers


def edges_of(count, sources, targets, dtype=np.int64):
    rng = np.random.default_rng(count)
    return np.stack([rng.integers(-length, length, count) for length in (sources, targets)]).astype(dtype)


def by_elements(start, targets, messages, reduce="add"):
    places = broadcast_to(reshape(targets, (-1, *[1] * (messages.ndim - 1))), messages.shape)
    return scatter(start, 0, places, messages, reduce)


def by_slices(start, targets, messages):
    return scatter_nd(start, reshape(targets, (-1, 1)), messages, "add")


def passed(start, table, edges, weights=None, add=by_elements):
    rows = take(table, edges[0], 0)
    return add(start, edges[1], rows if weights is None else weights * rows)


@pytest.mark.parametrize("add", [by_elements, by_slices])
@pytest.mark.parametrize(
    ("features", "weights"),
    [
        ((128,), None),
        ((3,), None),
        ((40,), (2500, 1)),
        ((3, 21), (2500, 3, 1)),
        ((2, 8), (2500, 1, 1)),
        ((2, 8), (2, 1)),
    ],
)
def test_messages_are_summed_in_one_step(features, weights, add):
    arrays = [whole_numbers(0, 70, *features), whole_numbers(1, 90, *features), edges_of(2500, 90, 70)]
    arrays += [whole_numbers(2, *weights)] if weights else []

    def function(start, table, edges, weights=None):
        return passed(start, table, edges, weights, add)

    assert "sum messages" in implementations(function, *arrays)
    check(function, *arrays)
    arrays[1].flat[[5, 99]] = np.inf, np.nan
    check(function, *arrays)


def test_sums_do_not_depend_on_the_threads():
    arrays = normal(0, 9, 50), normal(1, 300, 50), edges_of(5000, 300, 9, np.int32), normal(2, 5000, 1)
    check(passed, *arrays, tolerance=2e-6)
    np.testing.assert_array_equal(run(passed, *arrays, threads=1), run(passed, *arrays, threads=16))


def test_one_plan_serves_any_graph():
    graph = gx.Graph()
    table, edges = graph.input("table", ("nodes", 20)), graph.input("edges", (2, "edges"), "int64")
    graph.output("y", passed(table, table, edges))
    model = gx.compile(graph)
    for nodes, count in (30, 200), (7, 3000), (5, 0), (1, 1):
        table, edges = whole_numbers(0, nodes, 20), edges_of(count, nodes, nodes)
        expected = table.copy()
        np.add.at(expected, edges[1], table[edges[0]])
        np.testing.assert_array_equal(model.run({"table": table, "edges": edges})["y"], expected)


@pytest.mark.parametrize(("end", "index", "length"), [(0, 90, 90), (0, -91, 90), (1, 70, 70), (1, -(2**63), 70)])
def test_an_edge_to_no_node_is_an_error(end, index, length):
    edges = edges_of(2500, 90, 70)
    edges[end, 2000] = index
    with pytest.raises(OutOfRangeError, match=f"index {index} is out of range for an axis of size {length}"):
        run(passed, normal(0, 70, 32), normal(1, 90, 32), edges)


@pytest.mark.parametrize(
    "function",
    [
        lambda start, table, edges, each: passed(start, table, edges, each),
        lambda start, table, edges, each: by_elements(start, edges[1], take(table, edges[0], 0), "max"),
        lambda start, table, edges, each: scatter(start, 0, each.astype("int64"), take(table, edges[0], 0), "add"),
        lambda start, table, edges, each: by_elements(start, edges[1], take(table, edges[0], 0)[:, :8]),
        lambda start, table, edges, each: by_elements(start, edges[1], take(table[:, :1], edges[0], 0) * each),
    ],
)
def test_look_alikes_are_left_alone(function):
    arrays = whole_numbers(0, 70, 16), whole_numbers(1, 90, 16), edges_of(200, 90, 70), whole_numbers(2, 200, 16)
    assert "sum messages" not in implementations(function, *arrays)
    check(function, *arrays)
