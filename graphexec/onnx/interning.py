"""Keeps strings out of classical models' way: each becomes an integer once, and a string again only where it is read.

So encoders, classifiers and the operators that move their strings around all run inside a plan.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from graphexec.ir.data import Data
from graphexec.ir.dtypes import INT64, Array
from graphexec.onnx.file.document import Body, Document, Node
from graphexec.onnx.operators import OPERATORS
from graphexec.onnx.tracer import INVALID_NODE, blame

_DOMAIN = "ai.onnx.ml"
_HASHER = "com.microsoft.MurmurHash3"
_FIRST = slice(1)
# The inputs whose elements each of these only moves
_MOVED = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"), _FIRST),
    **dict.fromkeys(("Slice", "Split", "Gather", "GatherElements", f"{_DOMAIN}.ArrayFeatureExtractor"), _FIRST),
    "Concat": slice(None),
    "Where": slice(1, None),
}


def with_tables(document: Document) -> Document:
    """The document with each operator's `tables` made, and the strings in them interned."""
    nodes = document.body.all_nodes()
    if not any(node.domain == _DOMAIN or node.operator in ("TfIdfVectorizer", _HASHER) for node in nodes):
        return document
    for node in document.body.all_nodes():
        _make_tables(node)
    return replace(document, body=_Interner().body(document.body))


def _make_tables(node: Node) -> None:
    """In place, which frees a forest's long lists whoever holds the document."""
    attributes = node.attributes
    try:
        if node.operator == f"{_DOMAIN}.LabelEncoder" and "classes_strings" in attributes:  # its first version
            texts = attributes.pop("classes_strings")
            attributes |= {"cats_strings": texts, "cats_int64s": range(len(texts))}
            node.op_type = "CategoryMapper"
        if not node.has_tables and node.operator in OPERATORS and (tables := OPERATORS[node.operator].tables):
            attributes.update(tables(attributes))
            node.has_tables = True
    except INVALID_NODE as error:
        blame(node, error)


def _holds_text(node: Node, attribute: str) -> bool:
    table = node.attributes.get(attribute)
    return isinstance(table, np.ndarray | Data) and table.dtype.hasobject


def _measuring_hashes(nodes: list[Node]) -> Iterator[Node]:
    """The shape of hashed strings is read from their hashes. A plan knows that, where the host's would be data."""
    hashes: dict[str, str] = {}
    for node in nodes:
        if node.operator == _HASHER:
            hashes.update(zip(node.inputs, filter(None, node.outputs), strict=False))
        is_measure = node.operator in ("Shape", "Size") and not hashes.keys().isdisjoint(node.inputs)
        yield replace(node, inputs=[hashes.get(name, name) for name in node.inputs]) if is_measure else node


class _Interner:
    """A value of strings may have a twin of their codes. A string that no table names has the code -1."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._texts: dict[int, str] = {}
        self._serials = itertools.count()

    def body(self, body: Body) -> Body:
        nodes = list(map(self._with_subgraphs, body.nodes))
        matched: set[str] = set()  # values that are compared with keys, here or after being moved
        for node in reversed(nodes):
            if _holds_text(node, "keys"):
                matched.update(node.inputs[:1])
            elif node.operator in _MOVED and not matched.isdisjoint(node.outputs):
                matched.update(node.inputs[_MOVED[node.operator]])

        twins: dict[str, str] = {"": ""}
        known: set[str] = set()  # values whose strings all come from tables
        result: list[Node] = []
        for node in _measuring_hashes(nodes):
            moved = node.inputs[_MOVED[node.operator]] if node.operator in _MOVED else []
            is_known = bool(moved) and known.issuperset(moved)
            if node.operator == "Constant" and _holds_text(node, "value"):
                value = Data(self._coded(node.attributes["value"].array()))
                result += self._twin(replace(node, attributes={"value": value}), twins, [], node.outputs)
                is_known = True
            elif _holds_text(node, "keys") or _holds_text(node, "values"):
                tables = {n: self._coded(node.attributes[n]) for n in ("keys", "values") if _holds_text(node, n)}
                is_known = "values" in tables
                read = node.inputs[: "keys" in tables]
                written = node.outputs[:is_known]
                result += self._twin(replace(node, attributes=node.attributes | tables), twins, read, written)
            elif is_known or (moved and not matched.isdisjoint(node.outputs)):
                result += self._twin(node, twins, moved, node.outputs) + [node] * (not is_known)
            else:
                result.append(node)
            if is_known:
                decoded = [name for name in node.outputs if name and name in twins]
                result += [self._mapper(node, twins[name], name) for name in decoded]
                known.update(decoded)
        return Body(body.inputs, body.outputs, result, body.declared_outputs)

    def _with_subgraphs(self, node: Node) -> Node:
        bodies = {name: self.body(body) for name, body in node.subgraphs.items()}
        return replace(node, attributes=node.attributes | bodies) if bodies else node

    def _coded(self, texts: Array) -> Array:
        for text in texts.flat:
            self._texts[self._codes.setdefault(text, len(self._codes))] = text
        return np.array([self._codes[text] for text in texts.flat], INT64).reshape(texts.shape)

    def _twin(self, node: Node, twins: dict[str, str], read: list[str], written: list[str]) -> list[Node]:
        """The node on the twins of these inputs and outputs, after the nodes that encode any new ones."""
        encoded = [name for name in dict.fromkeys(read) if name not in twins]
        twins.update({name: f"{name}#codes{next(self._serials)}" for name in [*encoded, *written] if name})
        inputs = [twins[name] if name in read else name for name in node.inputs]
        outputs = [twins[name] if name in written else name for name in node.outputs]
        encoders = [self._mapper(node, name, twins[name]) for name in encoded]
        return [*encoders, replace(node, name=node.origin.name, inputs=inputs, outputs=outputs)]

    def _mapper(self, owner: Node, source: str, target: str) -> Node:
        tables: dict[str, Any] = {"codes": self._codes, "texts": self._texts}
        return Node(owner.origin.name, _DOMAIN, "CategoryMapper", 1, [source], [target], tables, has_tables=True)
