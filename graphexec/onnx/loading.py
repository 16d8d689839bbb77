"""From a file to a model. What only a model that is not in the cache needs is imported when it is needed."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphexec.disk_cache.folder import Cache, chosen_folder
from graphexec.forking import prepare_before_fork
from graphexec.model import Model
from graphexec.onnx.file.external import NOTHING_SUPPLIED, Supplied
from graphexec.onnx.saved import through_cache
from graphexec.onnx.source import OnnxSource
from graphexec.plan.compiling import loading
from graphexec.plan.device import Precision

if TYPE_CHECKING:
    from graphexec.onnx.file.document import Document
    from graphexec.onnx.file.reader import ModelLike


def load(
    model: ModelLike,
    device: str = "cpu",
    precision: Precision = "float32",
    threads: int | None = None,
    *,
    cache: Cache = None,
    skip_padding: bool = False,
) -> Model:
    """`model` is a path, the bytes of a file, a ModelProto or a program that PyTorch exported. It is read only once.

    `cache` is a folder that keeps plans and packed weights for later processes, which then share them.
    With `skip_padding`, an encoder computes only the tokens that its mask keeps, and gives zeros for the rest.
    """
    return model_for(read(model, cache), device, precision, threads, skip_padding)


def read(
    model: ModelLike,
    cache: Cache = None,
    supplied: Supplied = NOTHING_SUPPLIED,
    amend: Callable[[Document], Document] = lambda document: document,
    amendment: str = "",
) -> OnnxSource:
    """`amendment` spells all that decides what `amend` does, for the cache."""
    if (contents := _path_or_bytes(model)) is None:
        from graphexec.onnx.file.pytorch import read_exported

        return OnnxSource(amend(read_exported(model)))

    def document() -> Document:
        from graphexec.onnx.file.reader import read_document

        return amend(read_document(contents, supplied))

    folder = chosen_folder(cache)
    with loading():
        if folder is None or supplied.tensors or supplied.files:
            return OnnxSource(document())
        return through_cache(folder, contents, supplied.folder, document, amendment)


@loading()
def model_for(
    source: OnnxSource, device: str, precision: Precision, threads: int | None, skip_padding: bool = False
) -> Model:
    if source.is_one_segment:
        model = Model(source, device, precision, threads, skip_padding)
    else:
        from graphexec.onnx.control_flow.segmented import SegmentedModel

        model = SegmentedModel(source, device, precision, threads, skip_padding)
    if device == "cpu" and source.is_worth_preparing:
        prepare_before_fork(model)
    return model


def _path_or_bytes(model: Any) -> Path | bytes | None:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    return None
