"""The order in which nodes run."""

import subprocess
import sys

import networkx as nx
import numpy as np

from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.graph import Graph
from graphexec.ops.movement import concatenate
from graphexec.plan.schedule import schedule
from tests.onnx.models import parse


def random_graph(seed):
    rng, graph = np.random.default_rng(seed), Graph()
    values = [graph.add_input("x", TensorType(FLOAT32, (4,)))]
    for _ in range(6):
        a, b = (values[index] for index in rng.integers(len(values), size=2))
        values.append(concatenate([a, b]) if rng.random() < 0.5 else a[: max(a.size // 2, 1)] + 1)
    graph.outputs = {"y": concatenate(values[-3:])}
    return graph


def test_each_node_runs_once_and_after_its_parents():
    for graph in map(random_graph, range(100)):
        dag = graph.dag().subgraph(order := schedule(graph))
        assert len(order) == len(dag) == sum(not node.outputs[0].data for node in graph.live_nodes())
        assert all(nx.ancestors(dag, node) <= set(order[:place]) for place, node in enumerate(order))


def test_a_node_that_frees_memory_overtakes_those_that_take_it():
    graph = Graph()
    x = graph.add_input("x", TensorType(FLOAT32, (64,)))
    first, second = x + 1, x + 2
    sums = first.sum(keepdims=True), second.sum(keepdims=True)
    graph.outputs = {"y": sums[0] * sums[1]}
    assert schedule(graph) == [value.node for value in (x, first, sums[0], second, sums[1], graph.outputs["y"])]


def test_a_model_runs_without_networkx():
    text = "(float[2, 2] x) => (float y, float z) { a = MatMul(x, x) b = Softmax(x) y = ReduceMax(a) z = MatMul(b, a) }"
    program = (
        "import sys, graphexec; graphexec.load(sys.stdin.buffer.read()).run({'x': [[1.0, 2.0], [3.0, 4.0]]}); "
        "sys.exit('networkx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], input=parse(text).SerializeToString(), check=True)
