"""The order in which nodes run."""

import subprocess
import sys

import numpy as np

from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.graph import Graph
from graphexec.ops.movement import concatenate
from graphexec.plan import schedule as scheduling
from tests.onnx.models import parse


def random_graph(seed):
    rng, graph = np.random.default_rng(seed), Graph()
    values = [graph.add_input("x", TensorType(FLOAT32, (4,)))]
    for _ in range(6):
        a, b = (values[index] for index in rng.integers(len(values), size=2))
        values.append(concatenate([a, b]) if rng.random() < 0.5 else a[: max(a.size // 2, 1)] + 1)
    graph.outputs = {"y": concatenate(values[-3:])}
    return graph


def test_the_own_order_is_kept_only_where_sorting_would_keep_it(monkeypatch):
    graphs = list(map(random_graph, range(100)))
    orders = list(map(scheduling.schedule, graphs))
    kept = [order == [n for n in graph.live_nodes() if n in order] for graph, order in zip(graphs, orders, strict=True)]
    assert any(kept) and not all(kept)
    monkeypatch.setattr(scheduling, "_overtakes", lambda *_: True)
    assert orders == list(map(scheduling.schedule, graphs))


def test_a_model_in_its_best_order_starts_without_networkx():
    model = parse("(float[2, 2] x) => (float[2, 2] y) { h = MatMul(x, x) y = Softmax(h) }").SerializeToString()
    program = (
        "import sys, graphexec; graphexec.load(sys.stdin.buffer.read()).run({'x': [[1.0, 2.0], [3.0, 4.0]]}); "
        "sys.exit('networkx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], input=model, check=True)
