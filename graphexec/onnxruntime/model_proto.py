"""What a session asks of the onnx package, which is slow to import and so is left alone where it can be."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphexec.onnx.file import schema, wire
from graphexec.onnx.file.document import Declared, Document
from graphexec.onnxruntime import errors
from graphexec.onnxruntime.options import SessionOptions

if TYPE_CHECKING:
    from onnx import ModelProto

    from graphexec.onnx.file.reader import ModelLike

_MOST_BYTES_OF_A_SHAPE = 1024  # a longer tensor holds weights, which inference does not read
_MOST_EMBEDDED_BYTES = 3 << 29  # protobuf's limit is 2 GiB


def _parsed(model: ModelLike) -> ModelProto:
    import onnx

    if isinstance(model, onnx.ModelProto):
        return onnx.load_from_string(model.SerializeToString())
    return onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model, "protobuf", False)


def _has_no_shape(output: Declared) -> bool:
    return output.is_tensor and output.tensor.shape is None


def completed(document: Document, model: ModelLike, options: SessionOptions) -> Document:
    """With the sizes that the options fix, and with outputs inferred if one declares no shape."""
    if not (options._named_sizes or options._denoted_sizes or any(map(_has_no_shape, document.outputs))):
        return document
    import onnx

    proto = _parsed(model)
    for tensor in proto.graph.initializer:
        if tensor.ByteSize() > _MOST_BYTES_OF_A_SHAPE:
            tensor.ClearField("raw_data")
    for info in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            fixed = options._named_sizes.get(dim.dim_param, options._denoted_sizes.get(dim.denotation.lower()))
            if fixed is not None and not dim.HasField("dim_value"):
                dim.dim_value = fixed
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        proto = onnx.shape_inference.infer_shapes(proto)  # with data_prop, a vast shape can exhaust memory
    inputs = {info.name: info for info in proto.graph.input}
    return replace(
        document,
        inputs=[_declared(inputs[declared.tensor.name]) for declared in document.inputs],
        outputs=[_declared(info) for info in proto.graph.output],
    )


def _declared(info: Any) -> Declared:
    from graphexec.onnx.file.reader import read_declaration  # a model from the cache needs no reader

    for dim in info.type.tensor_type.shape.dim:
        if dim.dim_param.startswith("unk__"):  # as inference names what it cannot tell
            dim.ClearField("dim_param")
    return read_declaration(wire.parse(info.SerializeToString(), schema.VALUE_INFO))


def save_copy(document: Document, model: ModelLike, options: SessionOptions) -> None:
    """Plans are not ONNX, so the "optimised" model is the one that came, with the weights that it runs on."""
    path = options.optimized_model_filepath
    if path.endswith(".ort") or options._entries.get("session.save_model_format") == "ORT":
        raise errors.NotImplemented(f"cannot write {path!r} in ONNX Runtime's own .ort format")
    import onnx

    proto = _parsed(model)
    elsewhere = [
        (tensor, document.body.producers[tensor.name].attributes["value"].array())
        for tensor in proto.graph.initializer
        if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.name in options._initializers
    ]
    if sum(array.nbytes for _, array in elsewhere) <= _MOST_EMBEDDED_BYTES:
        for tensor, array in elsewhere:
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    onnx.save(proto, path, "protobuf")
