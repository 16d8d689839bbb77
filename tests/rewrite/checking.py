"""Optimise a function of values, check that its results stay the same, and see what is left."""

import inspect

import numpy as np

from graphexec.ir.dtypes import TensorType, as_dtype
from graphexec.ir.evaluate import evaluate
from graphexec.ir.graph import Graph
from graphexec.ir.op import as_tuple
from graphexec.ops.views import Reshape, View
from graphexec.rewrite import optimise
from tests.random_graphs import random_feeds


def traced(function, *shapes, dtype="float32"):
    """A size that is a string varies, and has the sample value 3."""
    graph, names = Graph(), inspect.signature(function).parameters
    sizes = [tuple(graph.scope.symbol(n, 3) if isinstance(n, str) else n for n in shape) for shape in shapes]
    inputs = [graph.add_input(name, TensorType(as_dtype(dtype), s)) for name, s in zip(names, sizes, strict=False)]
    graph.outputs = {f"y{index}": value for index, value in enumerate(as_tuple(function(*inputs)))}
    return graph


def optimised(function, *shapes, dtype="float32", tolerance=1e-5, **options):
    graph = traced(function, *shapes, dtype=dtype)
    guards = dict(graph.scope.guards)
    result = optimise(graph, **options)
    assert all(guard.relation == ">=" for guard in graph.scope.guards if guard not in guards)
    symbols = sorted({size for shape in shapes for size in shape if isinstance(size, str)})
    for sizes in ({}, dict.fromkeys(symbols, 1), {name: 4 + index for index, name in enumerate(symbols)}):
        feeds = random_feeds(graph, **sizes)
        actual = evaluate(result, feeds)
        for name, expected in evaluate(graph, feeds).items():
            np.testing.assert_allclose(actual[name], expected, rtol=tolerance, atol=tolerance, strict=True)
    return result


def ops(graph):
    """The names of the nodes that have operands."""
    return [node.op.name for node in graph.live_nodes() if node.inputs]


def steps(graph):
    """The same, without views and reshapes."""
    return [node.op.name for node in graph.live_nodes() if node.inputs and not isinstance(node.op, View | Reshape)]


def nodes_of(graph, kind):
    return [node for node in graph.live_nodes() if isinstance(getattr(node.op, "head", None) or node.op, kind)]
