"""Programs that PyTorch has exported. They are known without importing it: whoever holds one has done so."""

import contextlib
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphexec.errors import ArgumentError, UnsupportedError
from graphexec.onnx.file.document import Document
from graphexec.onnx.file.reader import read_document

_OPSET = 23  # the first with Attention and RMSNormalization


def read_exported(model: Any) -> Document:
    """An ExportedProgram or an ONNXProgram."""
    torch = sys.modules.get("torch")
    kind = type(model).__name__
    if torch and isinstance(model, torch.nn.Module):
        raise ArgumentError(
            f'{kind} is a module, which has no graph yet: use torch.compile(module, backend="graphexec"),'
            " or load torch.export.export(module, example_inputs)"
        )
    if not (torch and isinstance(model, torch.export.ExportedProgram | torch.onnx.ONNXProgram)):
        raise ArgumentError(f"expected a path, bytes, a ModelProto or a program that PyTorch exported, got {kind}")
    if isinstance(model, torch.export.ExportedProgram):
        with quiet_exporter():
            model = exported_to_onnx(model)
            model.optimize()
    with tempfile.TemporaryDirectory() as folder:  # one protobuf holds only 2 GiB
        model.save(path := Path(folder, "model.onnx"), external_data=True)
        return read_document(path)


@contextlib.contextmanager
def quiet_exporter() -> Iterator[None]:
    """The exporter remarks on packages that are missing and on its own deprecations."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def exported_to_onnx(exported: Any) -> Any:
    torch = sys.modules["torch"]
    try:
        program = torch.onnx.export(exported, opset_version=_OPSET, optimize=False, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        raise export_failure(error) from error
    if any(spec.kind.name != "USER_OUTPUT" for spec in program.exported_program.graph_signature.output_specs):
        raise UnsupportedError("the program writes to an input, a parameter or a buffer")
    return program


def export_failure(error: BaseException) -> UnsupportedError:
    """The first line of the first cause, out of a report of many."""
    while error.__cause__:
        error = error.__cause__
    reason, _, _ = str(error).strip().partition("\n")
    return UnsupportedError(f"the program does not export: {reason or type(error).__name__}")
