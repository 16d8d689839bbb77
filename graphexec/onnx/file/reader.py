"""Read a model into a Document: names are made unique, functions inlined and tensors loaded."""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import re
from collections import ChainMap
from collections.abc import Iterable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from graphexec.errors import Error, FileError, ModelError, OutOfMemoryError, UnsupportedError
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, INT64, Array
from graphexec.ir.graph import HIGHEST_RANK
from graphexec.ir.source import TensorInfo
from graphexec.onnx.file import schema, wire
from graphexec.onnx.file.document import Body, Declared, Document, Node
from graphexec.onnx.file.external import NOTHING_SUPPLIED, Supplied
from graphexec.onnx.file.tensors import TensorReader, reading_bytes, reading_file
from graphexec.onnx.file.wire import Message
from graphexec.quotas import allowed_cores

if TYPE_CHECKING:
    from onnx import ModelProto

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto"
_FunctionKey: TypeAlias = tuple[str, str, str]  # the domain, the name and the overload

DEEPEST_NESTING = 64  # of subgraphs and function calls
MOST_INLINED_NODES = 1_000_000  # functions that call each other can multiply without bound

_LOOKALIKES = {
    rb"\s*version https://git-lfs": "a git-LFS pointer",
    rb"(?s)....ORTM": "in ONNX Runtime's own .ort format; load the file that it was made from",
    rb"\s*<\s*(ir_version|opset_import)\b|ir_version:": "in one of ONNX's text formats, which onnx.load reads",
    rb'\s*{\s*"': "JSON; if it spells an ONNX model, onnx.load reads it",
    rb"\s*<": "an HTML page",
    rb"PK\x03\x04": "a zip archive",
}
_NEWEST_OPSET = 2**31 - 1  # for a file that names none, as in ONNX Runtime
_ATTRIBUTE_FIELDS = ("float", "int", "string", "floats", "ints", "strings", "type_proto")
# By type: the field, and its value if the writer leaves a zero out. Some writers give a zero in every other field.
_PLAIN_ATTRIBUTES = {
    1: ("float", 0.0),
    2: ("int", 0),
    3: ("string", ""),
    6: ("floats", ()),
    7: ("ints", ()),
    8: ("strings", ()),
}
_CONSTANT_DTYPES = {"float": FLOAT32, "int": INT64, "string": np.dtype(object)}


def read_document(model: str | os.PathLike[str] | bytes, supplied: Supplied = NOTHING_SUPPLIED) -> Document:
    try:
        if not isinstance(model, bytes):
            return _read_file(Path(model), supplied)
        return _document(_parse("the data", model), TensorReader(reading_bytes(model), None, supplied))
    except Error:
        raise
    except OSError as error:
        raise FileError(f"cannot read {error.filename or str(model)!r}: {error.strerror}") from None
    except MemoryError as error:
        raise OutOfMemoryError(f"the model's tensors do not fit in memory: {error}") from None


def _read_file(path: Path, supplied: Supplied) -> Document:
    if not path.is_file():  # opening a pipe would wait for ever
        raise FileError(f"cannot read {str(path)!r}: {'it is a folder' if path.is_dir() else 'there is no such file'}")
    with path.open("rb", buffering=0) as file:
        if not file.seek(0, os.SEEK_END):
            raise ModelError(f"{str(path)!r} is not an ONNX model: it is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
            message = _parse(repr(str(path)), buffer)
        return _document(message, TensorReader(reading_file(file), path, supplied))


def _parse(label: str, buffer: wire.Buffer) -> Message:
    try:
        message = wire.parse(buffer, schema.MODEL)
        if "graph" not in message or "opsets" not in message:
            raise ModelError("it has no graph, or no opset" if len(buffer) else "it is empty")
    except ModelError as error:
        cause = next((f"it is {kind}" for start, kind in _LOOKALIKES.items() if re.match(start, buffer[:256])), error)
        raise ModelError(f"{label} is not an ONNX model: {cause}") from None
    return message


def _document(model: Message, tensors: TensorReader) -> Document:
    graph = model["graph"]
    functions = {_key(function, "name"): function for function in model.get("functions", [])}
    if functions and _inlined_size(graph, functions, {}, ()) > MOST_INLINED_NODES:
        raise UnsupportedError(f"the model's functions expand to more than {MOST_INLINED_NODES} nodes")
    body = _Reader(tensors, functions).body(graph, _Scope({"": _NEWEST_OPSET} | _opsets(model), {"": ""}))
    inputs = [read_declaration(info) for info in graph.get("inputs", [])]
    properties = {name: model.get(name, "") for name in ("producer_name", "domain", "description")}
    properties |= {
        "version": model.get("version", 0),
        "graph_name": graph.get("name", ""),
        "graph_description": graph.get("description", ""),
        "custom_metadata_map": {entry.get("key", ""): entry.get("value", "") for entry in model.get("metadata", [])},
    }
    return Document(
        body,
        inputs=[declared for declared in inputs if declared.tensor.name not in body.producers],
        outputs=body.declared_outputs,
        defaults=[declared for declared in inputs if declared.tensor.name in body.producers],
        properties=properties,
        external_files=dict(sorted(tensors.external_files.items())),
    )


def read_declaration(info: Message) -> Declared:
    name = info.get("name", "")
    type_ = info.get("type", {})
    spelling = "{}"
    while container := next((kind for kind in ("seq", "optional", "map") if kind in type_), None):
        key = f"{_element_name(type_['map'].get('key', 0))}," if container == "map" else ""
        spelling = spelling.format(container + "(" + key + "{})")
        type_ = type_[container].get("element", {})
    if info.get("type") and "tensor" not in type_:
        raise UnsupportedError(f"{name!r} is neither a tensor, a sequence, a map nor an optional")
    tensor = type_.get("tensor", {})
    code = tensor.get("element") or 1  # an output may leave its type to be inferred
    dims = tensor["shape"].get("dims", []) if "shape" in tensor else None
    shape = None if dims is None else tuple(map(_declared_size, dims))
    return Declared(TensorInfo(name, schema.dtype_of(code), shape), spelling.format(f"tensor({_element_name(code)})"))


def _element_name(code: int) -> str:
    schema.dtype_of(code)  # refuses one that is unknown
    return schema.ELEMENT_TYPES[code].onnx_name


def _declared_size(dim: Message) -> int | str | None:
    size: int = dim.get("value", -1)
    return size if size >= 0 else dim.get("name") or None


def _domain(message: Message) -> str:
    domain: str = message.get("domain", "")
    return "" if domain == "ai.onnx" else domain


def _opsets(message: Message) -> dict[str, int]:
    return {_domain(opset): opset.get("version", 0) for opset in message.get("opsets", [])}


def _key(message: Message, name_field: str) -> _FunctionKey:
    return _domain(message), message.get(name_field, ""), message.get("overload", "")


def _inlined_size(
    owner: Message, functions: dict[_FunctionKey, Message], sizes: dict[_FunctionKey, int], path: tuple[object, ...]
) -> int:
    """The number of nodes with each call inlined, found without inlining any. `path` leads to `owner`."""
    _require_depth(len(path))
    total = 0
    for node in owner.get("nodes", []):
        if (key := _key(node, "op_type")) in path:
            raise ModelError(f"the function {key[1]!r} is recursive")
        if key in functions and key not in sizes:
            sizes[key] = _inlined_size(functions[key], functions, sizes, (*path, key))
        graphs = [attribute["graph"] for attribute in node.get("attributes", []) if "graph" in attribute]
        total += 1 + sizes.get(key, 0) + sum(_inlined_size(graph, functions, sizes, (*path, None)) for graph in graphs)
    return total


def _require_depth(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise UnsupportedError(f"subgraphs and functions are nested more than {DEEPEST_NESTING} deep")


class _Scope(NamedTuple):
    opsets: dict[str, int]
    names: MutableMapping[str, str]  # from the file's to the unique ones
    arguments: dict[str, Any] | None = None  # the attributes of the function call that is being inlined
    depth: int = 0


class _Reader:
    def __init__(self, tensors: TensorReader, functions: dict[_FunctionKey, Message]) -> None:
        self._tensors = tensors
        self._functions = functions
        self._uses: dict[str, int] = {}
        self._data: dict[int, Data] = {}  # by message, so that all calls of a function share its tensors

    def unique(self, names: Iterable[str]) -> dict[str, str]:
        renamed = {}
        for name in filter(None, names):
            if name in renamed:
                raise ModelError(f"{name!r} is defined twice")
            fresh = name
            while fresh in self._uses:
                self._uses[name] += 1
                fresh = f"{name}#{self._uses[name]}"
            renamed[name] = fresh
            self._uses[fresh] = 0
        return renamed

    def body(self, graph: Message, outer: _Scope) -> Body:
        constants = {tensor.get("name", ""): tensor for tensor in graph.get("initializers", [])}
        constants |= {
            tensor.get("values", {}).get("name", ""): tensor for tensor in graph.get("sparse_initializers", [])
        }
        inputs = [name for info in graph.get("inputs", []) if (name := info.get("name", "")) not in constants]
        own = self.unique([*inputs, *constants, *_defined(graph)])
        names = ChainMap(own, outer.names) if outer.depth else {**outer.names, **own}  # a dict is quicker to read
        scope = outer._replace(names=names, depth=outer.depth + 1)
        self._read_large_together(constants.values())
        nodes = [
            Node(name, "", "Constant", 1, [], [scope.names[name]], {"value": self._tensor(tensor)})
            for name, tensor in constants.items()
        ]
        self._add_nodes(graph, scope, nodes)
        outputs = [info.get("name", "") for info in graph.get("outputs", [])]
        if "" in inputs + outputs:
            raise ModelError("an input or an output of a graph has no name")
        declared = [read_declaration(info) for info in graph.get("outputs", [])]
        return Body([own[name] for name in inputs], _look_up(outputs, scope, "the graph's output"), nodes, declared)

    def inline(
        self, function: Message, inputs: list[str], attributes: dict[str, Any], caller: _Scope, nodes: list[Node]
    ) -> list[str]:
        """Add a function's nodes to `nodes`, and return the names of its results."""
        parameters = function.get("inputs", [])
        names = dict.fromkeys(["", *parameters], "") | dict(zip(parameters, inputs, strict=False))
        names |= self.unique(_defined(function))
        arguments = self._attributes(function.get("defaults", []), caller) | attributes
        opsets = caller.opsets | _opsets(function)
        scope = _Scope(opsets, names, arguments, caller.depth + 1)
        self._add_nodes(function, scope, nodes)
        return _look_up(function.get("outputs", []), scope, f"the function {function.get('name')!r}")

    def _add_nodes(self, owner: Message, scope: _Scope, nodes: list[Node]) -> None:
        _require_depth(scope.depth)
        for message in owner.get("nodes", []):
            name = message.get("name", "")
            domain = _domain(message)
            op_type = message.get("op_type", "")
            inputs = _look_up(message.get("inputs", []), scope, f"node {name!r} ({op_type})")
            outputs = [scope.names[output] for output in message.get("outputs", [])]
            attributes = self._attributes(message.get("attributes", []), scope)
            if function := self._functions.get(_key(message, "op_type")):
                results = self.inline(function, inputs, attributes, scope, nodes)
                if len(results) < len(outputs):
                    raise ModelError(f"node {name!r} ({op_type}) has more outputs than its function")
                pairs = zip(results, outputs, strict=False)
                nodes += [Node(name, "", "Identity", 1, [result], [output], {}) for result, output in pairs]
            else:
                attributes = _as_value_attribute(attributes) if (domain, op_type) == ("", "Constant") else attributes
                nodes.append(Node(name, domain, op_type, scope.opsets.get(domain, 1), inputs, outputs, attributes))

    def _attributes(self, messages: list[Message], scope: _Scope) -> dict[str, Any]:
        pairs = ((message.get("name", ""), self._attribute(message, scope)) for message in messages)
        return {name: value for name, value in pairs if value is not None and not name.startswith("__")}

    def _attribute(self, message: Message, scope: _Scope) -> Any:
        if message.get("reference"):
            return (scope.arguments or {}).get(message["reference"])
        if message.get("type") in _PLAIN_ATTRIBUTES:
            return message.get(*_PLAIN_ATTRIBUTES[message["type"]])
        if tensor := message.get("tensor") or message.get("sparse_tensor"):
            return self._tensor(tensor)
        if "graph" in message:
            return self.body(message["graph"], scope)
        return next((message[field] for field in _ATTRIBUTE_FIELDS if field in message), None)

    def _read_large_together(self, tensors: Iterable[Message]) -> None:
        """Most of a read is the kernel finding fresh pages, which each core can do for itself."""
        if large := [tensor for tensor in tensors if math.prod(tensor.get("dims", ())[:HIGHEST_RANK]) >= 1 << 18]:
            # Without room for a thread, each is read when its turn comes.
            with contextlib.suppress(RuntimeError), ThreadPoolExecutor(min(allowed_cores(), 4)) as pool:
                list(pool.map(self._tensor, large))

    def _tensor(self, message: Message) -> Data:
        if id(message) not in self._data:
            array: Array = self._tensors.sparse(message) if "values" in message else self._tensors.dense(message)
            self._data[id(message)] = Data(array)
        return self._data[id(message)]


def _defined(owner: Message) -> list[str]:
    return [name for node in owner.get("nodes", []) for name in node.get("outputs", [])]


def _look_up(names: list[str], scope: _Scope, reader: str) -> list[str]:
    try:
        return [scope.names[name] for name in names]
    except KeyError as error:
        raise ModelError(f"{reader} reads {error}, which nothing defines") from None


def _as_value_attribute(attributes: dict[str, Any]) -> dict[str, Any]:
    """A Constant's one attribute, such as `value_ints`, as the tensor `value`."""
    for name, value in attributes.items():
        if isinstance(value, Data):
            return {"value": value}
        dtype = _CONSTANT_DTYPES.get(name.removeprefix("value_").removesuffix("s"))
        try:
            return {"value": Data(np.array(value, dtype))} if dtype is not None else attributes
        except (TypeError, ValueError, OverflowError):
            raise ModelError(f"a Constant's {name!r} is of the wrong type") from None
    return attributes
