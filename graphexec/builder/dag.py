"""Graphs to and from networkx.

A node's `op` is "input" (with `shape` and `dtype`), "constant" (with `value`), "output", the name of a function of
graphexec (with its keyword arguments as `options`), or any callable. An edge's `operand` is its place among the
arguments, and its `result` picks one of a source's several results.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import networkx as nx

from graphexec.builder.named_graph import NamedGraph
from graphexec.errors import ArgumentError, Error
from graphexec.ir.graph import Value
from graphexec.ir.op import Input, Op
from graphexec.ir.size import Guard
from graphexec.ops import functions

_TAKE_A_LIST = (functions.concatenate, functions.concat, functions.stack)


def to_networkx(
    inputs: Mapping[str, Value], outputs: Mapping[str, Value], requirements: Mapping[Guard, str]
) -> nx.MultiDiGraph:
    dag = nx.MultiDiGraph()
    keys: dict[object, Hashable] = {}

    def add(key: Hashable, label: str, value: Value, operands: Sequence[Value], /, **attributes: Any) -> None:
        shape = tuple(n if isinstance(n, int) else str(n) for n in value.shape)
        dag.add_node(key, label=label, shape=shape, dtype=value.dtype, **attributes)
        for place, operand in enumerate(operands):
            dag.add_edge(keys[operand.node], key, operand=place, result=operand.index)

    ends = [*inputs.values(), *outputs.values()]
    for number, node in enumerate(ends[0].graph.live_nodes(ends) if ends else ()):
        first = node.outputs[0]
        keys[node] = key = node.op.label if isinstance(node.op, Input) else number
        if isinstance(node.op, Input):
            add(key, node.op.label, first, (), op="input")
        elif first.data:
            add(key, "constant", first, (), op="constant", value=first.data.array().copy())
        else:
            add(key, node.op.name, first, node.inputs, op=node.op)
    for name, value in outputs.items():
        add(name, name, value, [value], op="output")
    dag.graph["requirements"] = requirements
    return dag


def build_from(dag: nx.DiGraph, graph: NamedGraph) -> None:
    if not (isinstance(dag, nx.DiGraph) and nx.is_directed_acyclic_graph(dag)):
        raise ArgumentError("expected a directed networkx graph without cycles")
    places = {key: place for place, key in enumerate(dag)}
    results: dict[Hashable, Sequence[Value]] = {}
    for key in nx.lexicographical_topological_sort(dag, lambda key: (dag.nodes[key].get("op") != "input", places[key])):
        try:
            made = _build(graph, str(key), dag.nodes[key], _operands(dag, key, results))
        except Error as error:
            raise type(error)(f"node {key!r}: {error}") from error
        except (KeyError, IndexError, TypeError) as error:
            raise ArgumentError(f"node {key!r} is not well formed: {error!r}") from error
        results[key] = made if isinstance(made, Sequence) else [made]
    named = [key for key, op in dag.nodes(data="op") if op == "output"]
    for key in named or [key for key, op in dag.nodes(data="op") if op != "input" and not dag.out_degree(key)]:
        graph.output(str(key), results[key][0])
    graph.scope.inherit(dag.graph.get("requirements", {}))


def _operands(dag: nx.DiGraph, key: Hashable, results: dict[Hashable, Sequence[Value]]) -> list[Value]:
    edges = sorted(dag.in_edges(key, data=True), key=lambda edge: edge[2].get("operand", 0))
    if [edge.get("operand", 0) for *_, edge in edges] != list(range(len(edges))):
        raise ArgumentError(f"number its {len(edges)} incoming edges with operand=0, operand=1 and so on")
    return [results[source][edge.get("result", 0)] for source, _, edge in edges]


def _build(graph: NamedGraph, name: str, node: dict[str, Any], operands: list[Value]) -> Any:
    op = node["op"]
    if op == "input":
        return graph.input(name, node["shape"], node.get("dtype", "float32"))
    if op == "constant":
        return graph.constant(node["value"], node.get("dtype"))
    if op == "output":
        return operands[0]
    if isinstance(op, Op):
        return graph.apply(op.map_sizes(graph.scope.adopt), operands)
    if isinstance(op, str) and op not in functions.__all__:
        raise ArgumentError(f"graphexec has no function {op!r}")
    function = getattr(functions, op) if isinstance(op, str) else op
    return function(*([operands] if function in _TAKE_A_LIST else operands), **node.get("options", {}))
