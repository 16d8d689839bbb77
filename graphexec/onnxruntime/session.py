"""InferenceSession, as a thin layer over a Model."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from graphexec.cpu.threads import MOST_THREADS
from graphexec.errors import Error
from graphexec.model import Model
from graphexec.onnx.file.document import Declared, Document
from graphexec.onnx.loading import model_for, read
from graphexec.onnx.source import OnnxSource
from graphexec.onnxruntime import model_proto
from graphexec.onnxruntime.binding import IOBinding
from graphexec.onnxruntime.errors import Fail, translated
from graphexec.onnxruntime.options import RunOptions, SessionOptions
from graphexec.onnxruntime.providers import PROVIDER, check_providers
from graphexec.onnxruntime.trace import Trace
from graphexec.onnxruntime.values import OrtValue
from graphexec.padding import has_padding_mask
from graphexec.pickling import stamped
from graphexec.quotas import allowed_cores
from graphexec.support.record import Record

# What `install` chose
defaults: dict[str, Any] = {
    "device": "cpu",
    "precision": "float32",
    "threads": None,
    "cache": None,
    "skip_padding": False,
}
_seeds: list[int] = []  # what `set_seed` was given


def set_seed(seed: int) -> None:
    """Make the random operators of each later session repeatable."""
    _seeds[:] = [seed]


class NodeArg(Record):
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(Record):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _arguments(declared: list[Declared]) -> list[NodeArg]:
    return [
        NodeArg(info.name, type_, [] if "seq" in type_ or "map" in type_ else list(info.shape or ()))
        for info, type_ in declared
    ]


def _seed_draws(document: Document, seed: int) -> None:
    from graphexec.onnx.operators import OPERATORS  # a model from the cache may run without them

    for index, node in enumerate(document.body.all_nodes()):
        if OPERATORS[node.operator].draws and "seed" not in node.attributes:
            node.generator = np.random.default_rng([seed % 2**64, index])


@functools.cache
def _async_pool(process_id: int) -> ThreadPoolExecutor:
    """A forked process needs its own, as threads do not come with it."""
    return ThreadPoolExecutor(allowed_cores(), "graphexec-async")


def _has_axes(feed: Any) -> bool:
    return isinstance(feed, list | tuple) or getattr(feed, "ndim", 0) > 0


def _as_texts(feed: Any) -> Any:
    if not (isinstance(feed, np.ndarray) and feed.dtype.hasobject):
        return feed
    if all(isinstance(element, str | bytes) for element in feed.flat):
        return feed
    return np.array([str(element) for element in feed.flat], object).reshape(feed.shape)


def _threads(options: SessionOptions) -> int | None:
    """Libraries pass os.cpu_count(), however large."""
    return defaults["threads"] or min(max(options.intra_op_num_threads, 0), MOST_THREADS) or None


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
        check_providers(providers)
        self._sess_options = options = sess_options or SessionOptions()
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_options: dict[str, Any] = defaults | {"threads": _threads(options)}
        cache = self._model_options.pop("cache")
        try:
            self._source = read(
                path_or_bytes,
                "" if _seeds else cache,  # a saved plan would not draw on the seed
                options._supplied(),
                amend=lambda document: model_proto.completed(document, path_or_bytes, options),
                amendment=repr((options._named_sizes, options._denoted_sizes)),
            )
            if _seeds:
                _seed_draws(self._source.document, _seeds[0])
            if not (self._source.is_one_segment and has_padding_mask(self._source)):
                self._model_options["skip_padding"] = False
            self._model = model_for(self._source, **self._model_options)
        except Error as error:
            raise translated(error) from error
        self._document = self._source.interface
        self._output_names = [info.name for info in self._source.outputs]
        self._variants: dict[tuple[frozenset[str], frozenset[str]], Model] = {}
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._start_time_ns = time.time_ns()
        if options.optimized_model_filepath:
            model_proto.save_copy(self._source.document, path_or_bytes, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return *stamped(object.__new__, type(self)), vars(self)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise Fail("the run's terminate flag is set")
        names = output_names or None
        try:
            try:
                results = self._run(self._model, input_feed, names)
            except Error:  # a call that is like the model's declaration pays nothing for those that are not
                if (unusual := self._unusual_call(input_feed)) is None:
                    raise
                results = self._run(*unusual, names)
        except Error as error:
            raise translated(error) from error
        if names is None and len(results) == len(self._output_names):
            return list(results.values())
        return [results[name] for name in names or self._output_names]

    def _run(self, model: Model, feeds: Mapping[str, Any], names: Sequence[str] | None) -> dict[str, Any]:
        return model.run(feeds, names) if self._trace is None else self._trace.run(model, feeds, names)

    def _unusual_call(self, given: Mapping[str, Any]) -> tuple[Model, dict[str, Any]] | None:
        """The model and the feeds for a call that only ONNX Runtime's looser rules allow, if this is one.

        A feed of None is left out, an initializer that is an input can be fed, a scalar input takes any shape,
        and any object stands for its string, as the NaN in a column of pandas does.
        """
        if not isinstance(given, Mapping):
            return None
        feeds = {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in given.items() if x is not None}
        for info, type_ in self._document.inputs:
            if type_ == "tensor(string)" and info.name in feeds:
                feeds[info.name] = _as_texts(feeds[info.name])
        overridden = frozenset(info.name for info, _ in self._document.defaults if info.name in feeds)
        scalars = (info.name for info, _ in self._document.inputs + self._document.defaults if info.shape == ())
        unshaped = frozenset(name for name in scalars if _has_axes(feeds.get(name)))
        if overridden or unshaped:
            return self._variant(overridden, unshaped), feeds
        is_as_given = all(name in feeds and feeds[name] is x for name, x in given.items())
        return None if is_as_given else (self._model, feeds)

    def _variant(self, overridden: frozenset[str], unshaped: frozenset[str]) -> Model:
        if (overridden, unshaped) not in self._variants:
            document = self._source.document.overriding(overridden)
            inputs = [
                Declared(info._replace(shape=None) if info.name in unshaped else info, type_)
                for info, type_ in document.inputs
            ]
            source = OnnxSource(replace(document, inputs=inputs))
            source.shelf = self._source.shelf and self._source.shelf.within(sorted(overridden), sorted(unshaped))
            self._variants[overridden, unshaped] = model_for(source, **self._model_options)
        return self._variants[overridden, unshaped]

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
                results = self.run(output_names, input_feed, run_options)
                problem = ""
            except Error as error:
                results = []
                problem = str(error)
            callback(results, user_data, problem)

        _async_pool(os.getpid()).submit(work).add_done_callback(Future.result)  # which logs what `callback` raised

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feeds, run_options)]

    def create_ortvalue_from_shape_and_type(self, *arguments: Any, **options: Any) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(*arguments, **options)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        shared = iobinding.shared_buffers()
        iobinding.run(lambda names, feeds: self._run_sharing(shared, names, feeds, run_options))

    def _run_sharing(
        self, shared: dict[str, str], names: list[str], feeds: Mapping[str, Any], run_options: RunOptions | None
    ) -> list[Any]:
        """KV caches among the `shared` buffers are updated in place. An ordinary run serves, or explains, the rest."""
        is_usual = self._trace is None and not (run_options and run_options.terminate)
        if shared and is_usual and self._model.options["device"] == "cpu":
            from graphexec.stream.binding import run_in_place

            with contextlib.suppress(Error):
                if results := run_in_place(self._model.cache_runners, feeds, names, shared):
                    return [results[name] for name in names]
        return self.run(names, feeds, run_options)

    def end_profiling(self) -> str:
        """Write the trace, and return its path."""
        trace, self._trace = self._trace, None
        return trace.save() if trace else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._start_time_ns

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
        check_providers(providers)

    def disable_fallback(self) -> None:
        """There is no second provider to fall back to."""

    enable_fallback = disable_fallback

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They only tune other providers."""

    def get_tuning_results(self) -> list[Any]:
        return []

    # Private in ONNX Runtime, but programs read them.
    _inputs_meta = property(get_inputs)
    _outputs_meta = property(get_outputs)
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)
    _sess = property(lambda self: self)
