"""Build the graph for some nodes of a document, by calling their converters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from graphexec.errors import Error, ModelError, OutOfMemoryError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import Array
from graphexec.ir.evaluate import evaluate
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Input
from graphexec.onnx.document import Node, needed_nodes
from graphexec.onnx.registry import KNOWN_TYPES, OPERATORS
from graphexec.ops.elementwise import cast, formula_of

# What a converter raises when a file's attributes or inputs are not of the kind, number or range that the op takes
INVALID_NODE = (Error, ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


def trace_values(graph: Graph, producers: Mapping[str, Node], values: dict[str, Any], names: Iterable[str]) -> None:
    """Add `names` to `values`, and whatever else they need."""
    outer = graph.origin
    for node in needed_nodes(producers, names, values):
        graph.origin = outer or (node.origin,)
        try:
            results = _trace_node(graph, producers, values, node)
            if any(node.outputs[len(results) :]):
                raise ModelError(f"expected at most {len(results)} outputs, got {len(node.outputs)}")
        except INVALID_NODE as error:
            blame(node, error)
        values.update(zip(node.outputs, results, strict=False))
    graph.origin = outer


def _trace_node(graph: Graph, producers: Mapping[str, Node], values: dict[str, Any], node: Node) -> tuple[Any, ...]:
    inputs = [values[name] if name else None for name in node.inputs]
    if node.operator == "If":
        branch = node.attributes["then_branch" if KNOWN_TYPES["bool"](known(inputs[0])) else "else_branch"]
        origin, graph.origin = graph.origin, ()
        trace_values(graph, branch.producers, values, branch.outputs)
        graph.origin = origin
        return tuple(values[name] for name in branch.outputs)
    operator = OPERATORS[node.operator]
    for position, type_ in operator.known_inputs.items():
        if position < len(inputs) and (value := inputs[position]) is not None:
            inputs[position] = KNOWN_TYPES[type_](known(value))
    return operator.call(node, inputs, graph)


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
    kind = (
        type(error) if isinstance(error, Error) else OutOfMemoryError if isinstance(error, MemoryError) else ModelError
    )
    raise kind(f"{node.origin}: {error}") from error
