"""Build the graph for some nodes of a document, by calling their converters."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from graphexec.errors import Error, ModelError, OutOfMemoryError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import Array
from graphexec.ir.evaluate import evaluate
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Input
from graphexec.onnx.file.document import Body, Node, needed_nodes
from graphexec.onnx.file.tensors import require_rank
from graphexec.onnx.registry import KNOWN_TYPES, OPERATORS, Subgraph
from graphexec.ops.elementwise import cast, formula_of

# What a converter raises when a file's attributes or inputs are not of the kind, number or range that the op takes
INVALID_NODE = (Error, ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


def trace_values(
    graph: Graph, producers: Mapping[str, Node], values: dict[str, Any], names: Sequence[str]
) -> list[Any]:
    """The values called `names`. Each that is built on the way is added to `values`."""
    outer = graph.origin
    for node in needed_nodes(producers, names, values.__contains__):
        graph.origin = (node.origin,)
        subgraphs = {name: partial(trace_body, graph, body, values) for name, body in node.subgraphs.items()}
        try:
            results = trace_node(graph, node, [values.get(name) for name in node.inputs], subgraphs)
        except INVALID_NODE as error:
            blame(node, error)
        values.update(zip(filter(None, node.outputs), itertools.compress(results, node.outputs), strict=True))
    graph.origin = outer
    return [values.get(name) for name in names]


def trace_outputs(
    graph: Graph, producers: Mapping[str, Node], values: dict[str, Any], names: Sequence[str]
) -> dict[str, Value]:
    outputs = dict(zip(names, trace_values(graph, producers, values, names), strict=True))
    for name, value in outputs.items():
        if value is None:
            raise ModelError(
                f"{producers[name].origin}: an input that it needs is left out, or it cannot give {name!r}"
            )
    return outputs


def trace_body(graph: Graph, body: Body, outer: dict[str, Any], *arguments: Value | None) -> list[Any]:
    values = {name: outer[name] for name in body.captures} | dict(zip(body.inputs, arguments, strict=True))
    return trace_values(graph, body.producers, values, body.outputs)


def trace_node(graph: Graph, node: Node, inputs: list[Any], subgraphs: Mapping[str, Subgraph]) -> tuple[Any, ...]:
    operator = OPERATORS[node.operator]
    for position, type_ in operator.known_inputs.items():
        if position < len(inputs) and inputs[position] is not None and type_ in KNOWN_TYPES:
            inputs[position] = KNOWN_TYPES[type_](known(inputs[position]))
    results = operator.call(node, inputs, subgraphs, graph=graph)
    for result in results:
        if result is not None:
            require_rank("its result", result.ndim)
    return results


def known(value: Value) -> Array:
    """The elements of a value that constants and sizes decide: symbolic where they can be, else under guards."""
    if value.data:
        return value.data.array()
    exact = value.node.inputs[0] if formula_of(value) is cast and value.dtype.name in ("float32", "float64") else value
    if (elements := exact.elements) is not None:
        return elements
    if any(type(node.op) is Input for node in value.graph.live_nodes([value])):
        raise ShapeError("a shape or an attribute depends on data here")
    fixed = Graph()
    fixed.outputs[""] = value.graph.replay(fixed, {}, [value], size.specialise)[value]
    return np.asarray(evaluate(fixed, {})[""])


def blame(node: Node, error: Exception) -> NoReturn:
    """Raise `error` as one of ours that names the node."""
    if isinstance(error, Error):
        raise type(error)(f"{node.origin}: {error}") from error
    cause = f"{error} is not one of the choices" if isinstance(error, KeyError) else error
    raise (OutOfMemoryError if isinstance(error, MemoryError) else ModelError)(f"{node.origin}: {cause}") from error
