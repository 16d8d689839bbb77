"""Rewrites keep the results of random graphs, at every size."""

import numpy as np
import pytest

from graphexec.ir.evaluate import evaluate
from graphexec.ops.elementwise import Elementwise
from graphexec.rewrite import optimise
from tests.random_graphs import random_feeds, random_graph


@pytest.mark.parametrize("seed", range(150))
def test_results_stay_the_same(seed):
    graph = random_graph(seed)
    guards = dict(graph.scope.guards)
    optimised = optimise(graph) if seed % 4 else optimise(graph, keeps=lambda node: False)
    assert not any(isinstance(node.op, Elementwise) for node in optimised.live_nodes())
    assert all(guard.relation == ">=" for guard in graph.scope.guards if guard not in guards)
    for sizes in ({}, {"batch": 1, "length": 1}, {"batch": 3, "length": 4}):
        feeds = random_feeds(graph, seed, **sizes)
        results = evaluate(optimised, feeds)
        for name, expected in evaluate(graph, feeds).items():
            np.testing.assert_allclose(results[name], expected, rtol=1e-3, atol=1e-4, strict=True)
