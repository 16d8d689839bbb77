"""A Scan whose trips are independent reductions, such as distances to each row of a matrix, as one broadcast.

Every value of the body gains a last axis for the trips, which leaves the meaning of broadcasts and axes as it was.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from graphexec.ir.data import Data
from graphexec.ir.dtypes import Array
from graphexec.onnx.file.document import Body, Document, Node, needed_nodes

_ELEMENTWISE = frozenset({"Identity", "Add", "Sub", "Mul", "Div", "Abs", "Neg", "Pow", "Min", "Max"})
_REDUCTIONS = frozenset({"ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean"})


def with_scans_vectorised(document: Document) -> Document:
    body = document.body
    scans = {node: _broadcast(node) for node in body.nodes if node.operator == "Scan" and _is_map(node)}
    if not scans:
        return document
    nodes = [new for node in body.nodes for new in scans.get(node, [node])]
    return replace(document, body=Body(body.inputs, body.outputs, nodes, body.declared_outputs))


def _is_map(scan: Node) -> bool:
    """Whether its one state passes through, and its one scan output is a single chain into a single reduction.

    Such a chain is fused, so that nothing as large as the broadcast is stored.
    """
    body = scan.subgraphs.get("body")
    if body is None or scan.opset < 9 or scan.attributes != {"body": body, "num_scan_inputs": 1} or body.captures:
        return False
    if {len(scan.inputs), len(scan.outputs), len(body.inputs), len(body.outputs)} != {2} or not all(scan.inputs):
        return False
    state, result = (_source(body, name) for name in body.outputs)
    reduction = body.producers.get(result)
    if state != body.inputs[0] or reduction is None or reduction.operator not in _REDUCTIONS or not reduction.inputs:
        return False
    axes = _constant(body, reduction.inputs[1]) if reduction.inputs[1:] else reduction.attributes.get("axes")
    if np.asarray(axes).dtype.kind != "i" or min(np.asarray(axes).flat, default=-1) < 0:
        return False
    chain = needed_nodes(body.producers, reduction.inputs[:1], lambda name: False)
    reads = Counter([reduction.inputs[0], *(name for node in chain for name in node.inputs)])
    return all(name in reads for name in body.inputs) and all(
        _is_one_number(body, node) or (node.operator in _ELEMENTWISE and reads[node.outputs[0]] == 1) for node in chain
    )


def _is_one_number(body: Body, node: Node) -> bool:
    constant = _constant(body, node.outputs[0])
    return constant is not None and constant.shape in ((), (1,))


def _source(body: Body, name: str) -> str:
    while (node := body.producers.get(name)) and node.operator == "Identity" and node.inputs:
        name = node.inputs[0]
    return name


def _constant(body: Body, name: str) -> Array | None:
    node = body.producers.get(_source(body, name))
    value = node.attributes.get("value") if node and node.operator == "Constant" else None
    return value.array() if isinstance(value, Data) else None


def _broadcast(scan: Node) -> list[Node]:
    body = scan.subgraphs["body"]

    def node(op_type: str, source: str, target: str, **attributes: object) -> Node:
        return Node(scan.origin.name, "", op_type, scan.opset, [source], [target], attributes)

    return [
        node("Unsqueeze", scan.inputs[0], body.inputs[0], axes=[-1]),
        node("Einsum", scan.inputs[1], body.inputs[1], equation="t...->...t"),
        *body.nodes,
        node("Identity", scan.inputs[0], scan.outputs[0]),
        node("Einsum", body.outputs[1], scan.outputs[1], equation="...t->t..."),
    ]
