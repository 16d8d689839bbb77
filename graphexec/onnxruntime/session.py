"""InferenceSession, as a thin layer over a Model."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphexec.errors import Error
from graphexec.model import Model
from graphexec.onnx import read
from graphexec.onnx.control_flow.segmented import model_for
from graphexec.onnx.file.document import Declared
from graphexec.onnx.source import OnnxSource
from graphexec.onnxruntime.binding import IOBinding, OrtValue
from graphexec.onnxruntime.errors import Fail, translated
from graphexec.onnxruntime.options import RunOptions, SessionOptions
from graphexec.onnxruntime.trace import Trace

PROVIDER = "CPUExecutionProvider"
defaults: dict[str, Any] = {"device": "cpu", "precision": "float32", "threads": None}  # what `install` was given


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _arguments(declared: list[Declared]) -> list[NodeArg]:
    return [NodeArg(info.name, type_, [] if "seq" in type_ else list(info.shape or ())) for info, type_ in declared]


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Whichever providers are asked for, the model runs on the device that `install` chose."""
        self._sess_options = options = sess_options or SessionOptions()
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_options = {
            **defaults,
            "threads": defaults["threads"] or max(options.intra_op_num_threads, 0) or None,
        }
        try:
            source = read(path_or_bytes)
            self._model = model_for(source, **self._model_options)
        except Error as error:
            raise translated(error) from error
        self._document = source.document
        self._output_names = [info.name for info in source.outputs]
        self._overridable = frozenset(default.tensor.name for default in self._document.defaults)
        self._overridden: dict[frozenset[str], Model] = {}
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        if options.optimized_model_filepath:  # plans are not ONNX, so the model is saved as it came
            contents = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).read_bytes()
            Path(options.optimized_model_filepath).write_bytes(contents)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise Fail("the run's terminate flag is set")
        names = output_names or None
        try:
            model = self._model_taking(input_feed) if self._overridable else self._model
            results = model.run(input_feed, names) if self._trace is None else self._trace.run(model, input_feed, names)
        except Error as error:
            raise translated(error) from error
        if names is None and len(results) == len(self._output_names):
            return list(results.values())
        return [results[name] for name in names or self._output_names]

    def _model_taking(self, feeds: Mapping[str, Any]) -> Model:
        if not (names := self._overridable.intersection(feeds if isinstance(feeds, Mapping) else ())):
            return self._model
        if names not in self._overridden:
            self._overridden[names] = model_for(OnnxSource(self._document.overriding(names)), **self._model_options)
        return self._overridden[names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                results, problem = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding.run(self, run_options)

    def end_profiling(self) -> str:
        """Write the trace, and return its path."""
        trace, self._trace = self._trace, None
        return trace.save() if trace else ""

    def get_inputs(self) -> list[NodeArg]:
        return _arguments(self._document.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _arguments(self._document.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _arguments(self._document.defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._document.properties)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """Every list of providers falls back to the one that there is."""

    def disable_fallback(self) -> None:
        """There is no second provider to fall back to."""

    enable_fallback = disable_fallback
