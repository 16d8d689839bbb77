"""Operators that the standard defines by a function body, which the onnx package supplies."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from graphexec.errors import ModelError
from graphexec.ir.dtypes import DType
from graphexec.ir.graph import Value
from graphexec.onnx.file.document import Body, Node
from graphexec.onnx.file.reader import read_function
from graphexec.onnx.file.schema import code_of
from graphexec.onnx.tracer import trace_body

_Type = tuple[DType, tuple[int | None, ...]] | None


@lru_cache(64)
def _body(
    op_type: str, opset: int, types: tuple[_Type, ...], outputs: tuple[bool, ...], options: tuple[Any, ...]
) -> Body:
    import onnx  # too slow to import always

    inputs = [f"input {index}" if type_ else "" for index, type_ in enumerate(types)]
    results = [f"output {index}" if wanted else "" for index, wanted in enumerate(outputs)]
    protos = [onnx.helper.make_tensor_type_proto(code_of(t[0]), t[1]) if t else onnx.TypeProto() for t in types]
    try:
        schema = onnx.defs.get_schema(op_type, opset)
        versions = schema.function_opset_versions + schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
        version = max((version for version in versions if version <= opset), default=min(versions))
        if schema.has_function:  # type: ignore[attr-defined]
            contents = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            node = onnx.helper.make_node(op_type, inputs, results, **dict(options))
            arguments = node.SerializeToString(), [proto.SerializeToString() for proto in protos]
            contents = schema.get_context_dependent_function_with_opset_version(version, *arguments)  # type: ignore[attr-defined]
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, RuntimeError) as error:
        raise ModelError(str(error)) from None
    if not contents:
        raise ModelError("its inputs or attributes are not valid")
    defaults = {
        name: onnx.helper.get_attribute_value(attribute.default_value)
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }
    defaults = {name: value.decode() if isinstance(value, bytes) else value for name, value in defaults.items()}
    return read_function(contents, inputs, defaults | dict(options), version)


def _body_for(node: Node, inputs: tuple[Any, ...], keeps_size: Callable[[Any], bool]) -> Body:
    types = [None if x is None else (x.dtype, tuple(n if keeps_size(n) else None for n in x.shape)) for x in inputs]
    options = [(name, tuple(value) if isinstance(value, list) else value) for name, value in node.attributes.items()]
    return _body(node.op_type, node.opset, tuple(types), tuple(map(bool, node.outputs)), tuple(options))


def expand(*inputs: Any, node: Node, **attributes: Any) -> tuple[Value, ...]:
    return tuple(trace_body(inputs[0].graph, _body_for(node, inputs, lambda n: isinstance(n, int)), {}, *inputs))
