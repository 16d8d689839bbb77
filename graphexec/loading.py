"""From an ONNX file to a model."""

from graphexec.model import Model
from graphexec.onnx import read
from graphexec.onnx.reader import ModelLike
from graphexec.plan.lowering import Precision


def load(model: ModelLike, device: str = "cpu", precision: Precision = "float32", threads: int | None = None) -> Model:
    """`model` is a path, the bytes of a file, or a ModelProto. The file is not read again afterwards."""
    return Model(read(model), device, precision, threads)
