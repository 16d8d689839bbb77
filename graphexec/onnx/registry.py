"""The table of operators. A converter's signature says how it takes a node:

    @operator("Squeeze")
    def squeeze(x: Value, axes: list[int] | None = None) -> Value: ...

Inputs arrive by position and attributes by name, so `axes` serves the opsets where it is an attribute as well as
those where it is an input. An input annotated with a Python type, not `Value`, must be known when the node is
traced, and arrives as that type. A subgraph arrives as a function. Keywords called `opset`, `outputs` (their count)
and `node` are filled in, and so is `graph` when tracing.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

from graphexec.errors import ModelError
from graphexec.ir import size
from graphexec.ir.data import Data
from graphexec.ir.dtypes import Array
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Size
from graphexec.onnx.file.document import Node
from graphexec.support.record import Record

Function = TypeVar("Function", bound=Callable[..., Any])
Known: TypeAlias = Value  # one that must be known, but arrives as it is
Subgraph: TypeAlias = Callable[..., list[Any]]  # from its inputs to its outputs
Lacks: TypeAlias = Callable[[Node], Mapping[str, object]]  # whether a node uses each feature that we cannot honour
Tables: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]  # removes some attributes, and gives new ones for them
GivesText: TypeAlias = Callable[[Node, bool], bool]  # of a node, and of whether it reads strings
CONTEXT = frozenset({"opset", "outputs", "node", "graph"})


def _dim(element: Any) -> Dim:
    return size.resolve(element) if isinstance(element, Size) else int(element)


def fixed(element: Any) -> Any:
    return size.specialise(element) if isinstance(element, Size) else element


# How the elements of a known input become the type that its parameter is annotated with
KNOWN_TYPES: dict[str, Callable[[Array], Any]] = {
    "Dim": lambda elements: _dim(elements.item()),
    "int": lambda elements: int(fixed(elements.item())),
    "bool": lambda elements: bool(fixed(elements.item())),
    "float": lambda elements: float(fixed(elements.item())),
    "list[Dim]": lambda elements: [_dim(element) for element in elements.flat],
    "list[int]": lambda elements: [int(fixed(element)) for element in elements.flat],
    "list[float]": lambda elements: [float(fixed(element)) for element in elements.flat],
}


def _one(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


def _many(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list | tuple) and all(map(_one(*types), value))


# What a file may give for a parameter that is annotated so
_ATTRIBUTE_TYPES = {
    **dict.fromkeys(("int", "bool", "Dim"), _one(int)),
    "float": _one(int, float),
    "str": _one(str),
    "Data": _one(Data),
    **dict.fromkeys(("list[int]", "list[Dim]", "Sequence[int]", "Ints"), _many(int)),
    **dict.fromkeys(("list[float]", "Sequence[float]"), _many(int, float)),
}


class Operator(Record):
    convert: Callable[..., Any]
    on_host: bool = False  # not traced: it runs between segments, from arrays to arrays
    draws: bool = False  # its result differs from run to run
    lacks: Lacks | None = None
    fresh: bool = False  # on the host: its results are new, and share no memory with anything
    tables: Tables | None = None  # runs once, at load
    gives_text: GivesText | None = None  # by default, an operator gives strings if it reads them

    @cached_property
    def _signature(self) -> inspect.FullArgSpec:
        return inspect.getfullargspec(self.convert)

    @cached_property
    def known_inputs(self) -> dict[int, str]:
        """The position and the type of each input that must be known to trace the node."""
        types = (self._signature.annotations.get(name, "").removesuffix(" | None") for name in self._signature.args)
        return {position: type_ for position, type_ in enumerate(types) if type_ in KNOWN_TYPES or type_ == "Known"}

    @cached_property
    def _context(self) -> frozenset[str]:
        return CONTEXT.intersection(self._signature.kwonlyargs)

    def unsupported(self, node: Node, read: Container[str]) -> set[str]:
        """The attributes, inputs and features of the node that we cannot honour. Only outputs in `read` count."""
        names = set()
        if self.lacks:
            pruned = replace(node, outputs=[name if name in read else "" for name in node.outputs])
            names = {name for name, is_used in self.lacks(pruned).items() if is_used}
        if node.attributes and not self._signature.varkw:
            names |= node.attributes.keys() - {*self._signature.args, *self._signature.kwonlyargs}
        if not self._signature.varargs and any(node.inputs[len(self._signature.args) :]):
            names.add(f"more than {len(self._signature.args)} inputs")
        return names

    def check_attributes(self, node: Node) -> None:
        for name, value in node.attributes.items():
            wanted = self._signature.annotations.get(name, "").removesuffix(" | None")
            if wanted in _ATTRIBUTE_TYPES and not _ATTRIBUTE_TYPES[wanted](value):
                raise ModelError(f"{node.origin}: the attribute {name!r} is of the wrong type")

    def bound(self, node: Node) -> Callable[..., Any]:
        """The converter of a node without subgraphs, as a function of its inputs alone."""
        context = {"opset": node.opset, "outputs": len(node.outputs), "node": node}
        return partial(self.convert, **node.attributes | {name: context[name] for name in self._context})

    def call(self, node: Node, inputs: list[Any], subgraphs: Mapping[str, Subgraph], **context: Any) -> tuple[Any, ...]:
        """`subgraphs` has a function for each of the node's."""
        keywords = {**node.attributes, **subgraphs}
        if self._context:
            context.update(opset=node.opset, outputs=len(node.outputs), node=node)
            keywords |= {name: context[name] for name in self._context}
        results = self.convert(*inputs, **keywords)
        results = results if type(results) is tuple else (results,)
        if any(node.outputs[len(results) :]):
            raise ModelError(f"expected at most {len(results)} outputs, got {len(node.outputs)}")
        return results


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, **traits: Any) -> Callable[[Function], Function]:
    """`traits` are the fields of Operator."""

    def register(convert: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(convert, **traits)))
        return convert

    return register


def uses(*flags: str, **inputs: int) -> Lacks:
    """For `lacks`: attributes that must be 0, and by position the inputs that must be left out."""
    return lambda node: {
        **{name: node.attributes.get(name) for name in flags},
        **{name: any(node.inputs[position : position + 1]) for name, position in inputs.items()},
    }


def trains_before_opset_7(node: Node) -> dict[str, bool]:
    """For `lacks`. Until then, training was the default."""
    return {"is_test=0": node.opset < 7 and not node.attributes.get("is_test")}
