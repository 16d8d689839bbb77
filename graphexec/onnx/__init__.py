"""ONNX models: reading, running and writing them. All opset quirks end here."""

from graphexec.model import Model
from graphexec.onnx import operators  # noqa: F401  # fills the registry
from graphexec.onnx.control_flow.segmented import model_for
from graphexec.onnx.file.reader import ModelLike, read_document
from graphexec.onnx.source import OnnxSource
from graphexec.plan.device import Precision

__all__ = ["load", "read"]


def read(model: ModelLike) -> OnnxSource:
    return OnnxSource(read_document(model))


def load(model: ModelLike, device: str = "cpu", precision: Precision = "float32", threads: int | None = None) -> Model:
    """`model` is a path, the bytes of a file, or a ModelProto. The file is not read again afterwards."""
    return model_for(read(model), device, precision, threads)
