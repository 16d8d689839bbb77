"""A model as plain records. Each value has one name in the whole model, and each initializer is a Constant node."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from graphexec.errors import ModelError
from graphexec.ir.data import Data
from graphexec.ir.graph import Origin
from graphexec.ir.source import TensorInfo


class Declared(NamedTuple):
    """An input or output. For a sequence, a map or an optional, `tensor` describes what it holds."""

    tensor: TensorInfo
    type: str  # as ONNX spells it: "seq(tensor(float))"

    @property
    def is_tensor(self) -> bool:
        return self.type.startswith("tensor")


@dataclass(eq=False, slots=True)
class Node:
    name: str
    domain: str
    op_type: str
    opset: int
    inputs: list[str]  # "" where an optional one is left out
    outputs: list[str]
    attributes: dict[str, Any]
    has_tables: bool = False  # whether its operator's `tables` have replaced some attributes
    subgraphs: dict[str, Body] = field(init=False)
    reads: list[str] = field(init=False)  # the inputs, and what subgraphs take from outside
    generator: Any = field(init=False, default=None)  # of a random operator with a seed, once it has been traced

    def __post_init__(self) -> None:
        self.reads = [name for name in self.inputs if name]
        self.subgraphs = {name: value for name, value in self.attributes.items() if isinstance(value, Body)}
        for body in self.subgraphs.values():
            self.reads += body.captures

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def origin(self) -> Origin:
        return Origin(self.name or next(iter(self.outputs), ""), self.op_type)


class Body:
    """A graph or a subgraph. Its nodes come after those that they read."""

    def __init__(self, inputs: list[str], outputs: list[str], nodes: list[Node], declared: list[Declared]) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.declared_outputs = declared
        self.producers = {name: node for node in nodes for name in node.outputs if name}
        self.nodes = needed_nodes(self.producers, self.producers, lambda name: False)
        reads = [*(name for node in self.nodes for name in node.reads), *outputs]
        own = self.producers.keys() | inputs
        self.captures = [name for name in dict.fromkeys(reads) if name and name not in own]

    def plain_fields(self) -> list[Any]:
        return [self.inputs, self.outputs, self.nodes, self.declared_outputs]

    def all_nodes(self) -> Iterator[Node]:
        """Those of subgraphs too."""
        for node in self.nodes:
            yield node
            for body in node.subgraphs.values():
                yield from body.all_nodes()


@dataclass(frozen=True)
class Document:
    body: Body
    inputs: list[Declared]
    outputs: list[Declared]
    defaults: list[Declared]  # inputs that an initializer fills
    properties: dict[str, Any]  # the producer, the metadata and so on
    external_files: Mapping[Path, os.stat_result] = field(default_factory=dict)  # that its tensors were read from

    def overriding(self, names: Container[str]) -> Document:
        """The same model, with some of its defaults as inputs."""
        inputs = self.inputs + [default for default in self.defaults if default.tensor.name in names]
        nodes = [node for node in self.body.nodes if not (node.op_type == "Constant" and node.outputs[0] in names)]
        body = Body([item.tensor.name for item in inputs], self.body.outputs, nodes, self.outputs)
        return replace(self, body=body, inputs=inputs, defaults=[])

    def fixing(self, values: Mapping[str, Data]) -> Document:
        """The same model, with some of its inputs as constants."""
        inputs = [declared for declared in self.inputs if declared.tensor.name not in values]
        constants = [Node(name, "", "Constant", 1, [], [name], {"value": data}) for name, data in values.items()]
        body = Body([item.tensor.name for item in inputs], self.body.outputs, constants + self.body.nodes, self.outputs)
        return replace(self, body=body, inputs=inputs)


def needed_nodes(producers: Mapping[str, Node], names: Iterable[str], is_given: Callable[[str], bool]) -> list[Node]:
    """The nodes that compute `names` from those that are given, each after those that it reads."""
    done: dict[Node, None] = {}
    entered: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[str]]] = [(None, iter(names))]
    while stack:
        for name in stack[-1][1]:
            node = producers.get(name)
            if node is None or node in done or is_given(name):
                continue
            if not node.reads:  # half of a model's nodes are constants
                done[node] = None
                continue
            if node in entered:
                raise ModelError(f"the graph has a cycle through {node.origin}")
            entered.add(node)
            stack.append((node, iter(node.reads)))
            break
        else:
            if node := stack.pop()[0]:
                done[node] = None
    return list(done)
