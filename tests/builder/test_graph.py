"""Declaring, checking and converting a graph that is built by hand."""

import networkx as nx
import numpy as np
import pytest

import graphexec as gx
from tests.arrays import ones
from tests.builder.cases import differentiated, in_numpy


def test_a_mistake_is_reported_at_once_with_both_shapes():
    x = gx.Graph().input("x", ("batch", 784))
    with pytest.raises(ValueError, match=r"\(batch, 784\) and \(10, 5\)"):
        x @ ones(10, 5)
    with pytest.raises(gx.Error, match=r"\(batch, 784\) and \(seq, 1\)"):
        x + x.graph.input("y", ("seq", 1))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda g, x: g.input("x", (1,)),
        lambda g, x: g.output("x", x),
        lambda g, x: g.input("y", "batch"),
        lambda g, x: g.input("y", (-1,)),
        lambda g, x: g.input("y", (x.shape[0] * 2,)),
        lambda g, x: g.input("y", (1,), "float33"),
        lambda g, x: g.output("y", gx.Graph().input("x", (1,))),
        lambda g, x: g.output("y", None),
        lambda g, x: x + gx.Graph().input("x", (1,)),
        lambda g, x: x + "one",
        lambda g, x: bool(x > 0),
        lambda g, x: list(x),
        lambda g, x: np.asarray(x),
        lambda g, x: gx.sum(np.ones(3)),
        lambda g, x: gx.reshape(np.ones(3), (3, 1)),
        lambda g, x: gx.transpose(np.ones((3, 2))),
        lambda g, x: gx.conv2d(x, ones(1, 1, 1, 1)),
        lambda g, x: g.save("unwritten.onnx"),
    ],
)
def test_mistakes_raise_graphexec_errors(mistake):
    graph = gx.Graph()
    with pytest.raises(gx.Error):
        mistake(graph, graph.input("x", ("batch", 3)))


def test_sizes_of_one_name_must_agree():
    graph = gx.Graph()
    graph.output("y", graph.input("ids", ("batch", "seq")) * graph.input("mask", ("batch", "seq")))
    with pytest.raises(gx.Error) as error:
        in_numpy(graph, {"ids": ones(2, 9), "mask": ones(1, 9)})
    assert str(error.value) == (
        'input "mask": expected float32 of shape (batch, seq) with batch = 2 as in "ids", got float32 of shape (1, 9)'
    )


@pytest.mark.parametrize("function", [lambda x: x[5], lambda x: x[-4], lambda x: gx.split(x, 2)[1]])
def test_what_the_code_assumed_is_checked_against_real_sizes(function):
    graph = gx.Graph()
    graph.output("y", function(graph.input("x", ("batch",))))
    for candidate in (graph, gx.Graph.from_networkx(graph.to_networkx())):
        assert in_numpy(candidate, {"x": ones(6)})["y"].all()
        with pytest.raises(gx.Error, match=r"test_graph.py:\d+ needs .*, but batch = 3"):
            in_numpy(candidate, {"x": ones(3)})


@pytest.mark.parametrize("length", [0, 1, 2, 7])
def test_slices_clamp_to_the_real_size(length):
    graph, x = gx.Graph(), np.arange(length, dtype="float32")
    keys = np.s_[:3, -3:, 1:-1, 4::-2, ::3]
    value = graph.input("x", [None])
    for key in keys:
        graph.output(str(key), value[key])
    assert [result.tolist() for result in in_numpy(graph, {"x": x}).values()] == [x[key].tolist() for key in keys]


def test_methods_of_arrays():
    def compute(x):
        first, second = x.reshape(2, -1, 3).transpose(0, 2, 1).mT
        return (first.clip(0, 4).sum(0) + second.T.mean(1) + x.astype("uint8").prod() % 7).flatten().cumsum()

    graph, x = gx.Graph(), np.arange(1, 13, dtype="float32")
    graph.output("y", compute(graph.input("x", ("n",))))
    np.testing.assert_allclose(in_numpy(graph, {"x": x})["y"], compute(x))


def test_a_constant_is_a_copy():
    graph, weights = gx.Graph(), ones(2)
    graph.output("y", graph.input("x", (2,)) * weights)
    weights[:] = 5
    assert in_numpy(graph, {"x": ones(2)})["y"].tolist() == [1, 1]


@pytest.mark.parametrize("case", ["topk", "conv2d", "slices of the batch", "square"])
def test_through_networkx_and_back(case):
    graph, feeds = differentiated(case, "float32")
    dag = graph.to_networkx()
    assert nx.is_directed_acyclic_graph(dag)
    np.testing.assert_equal(in_numpy(gx.Graph.from_networkx(dag.copy()), feeds), in_numpy(graph, feeds))


def handwritten():
    dag = nx.DiGraph()
    dag.add_node("y", op="sum", options={"axis": 1})
    dag.add_node("difference", op="subtract")
    dag.add_node("w", op="constant", value=[1, 2])
    dag.add_node("x", op="input", shape=("batch", 2))
    dag.add_edges_from([("w", "difference", {"operand": 1}), ("x", "difference"), ("difference", "y")])
    return dag


def test_a_dag_written_by_hand():
    assert in_numpy(gx.Graph.from_networkx(handwritten()), {"x": ones(2, 2)})["y"].tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda dag: dag.add_edge("y", "x"), "cycles"),
        (lambda dag: dag.edges["w", "difference"].clear(), "'difference': number its 2 incoming edges"),
        (lambda dag: dag.nodes["y"].update(op="summ"), "no function 'summ'"),
        (lambda dag: dag.nodes["y"].update(options={"axes": 1}), "node 'y'"),
        (lambda dag: dag.nodes["x"].pop("shape"), "node 'x'"),
        (lambda dag: dag.nodes["w"].update(value=[1, 2, 3]), "'difference': shapes"),
    ],
)
def test_a_bad_dag(spoil, message):
    spoil(dag := handwritten())
    with pytest.raises(gx.Error, match=message):
        gx.Graph.from_networkx(dag)
