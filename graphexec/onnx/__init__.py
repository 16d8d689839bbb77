"""ONNX models: reading, running and writing them. All opset quirks end here."""

from graphexec.onnx import operators
from graphexec.onnx.reader import ModelLike, read_document
from graphexec.onnx.source import OnnxSource

__all__ = ["operators", "read"]


def read(model: ModelLike) -> OnnxSource:
    return OnnxSource(read_document(model))
