"""A graph that Dynamo captured, as a function that runs it here, or in PyTorch if it cannot."""

import warnings
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import fx

from graphexec.cpu.threads import thread_count
from graphexec.errors import ArgumentError, Error, UnsupportedError
from graphexec.plan.compiling import Compiling
from graphexec.pytorch.capture import capture, require_runnable
from graphexec.pytorch.models import Models, shared_device
from graphexec.pytorch.results import Results, example
from graphexec.pytorch.tensors import as_tensor, borrowed
from graphexec.support.distance import distance
from graphexec.system import linked_library

_DEFAULTS = {"device": "cpu", "precision": "float32", "threads": None}
# The relative distance from PyTorch's first result that rounding cannot explain
_FAR_IN_FLOAT32 = 1e-3
_FAR_IN_FEWER_BITS = 0.1

# After each of its ops, PyTorch's OpenMP threads spin for milliseconds on the cores that we need.
_pause_openmp = linked_library(torch._C.__file__, "libiomp5md.dll").omp_pause_resource_all
_OMP_PAUSE_SOFT = 1
_WORTH_A_PAUSE_SECONDS = 200e-6  # a shorter call saves less than it costs to stop and start them

_reasons_given: set[str] = set()


class FallbackWarning(UserWarning):
    """A graph runs in PyTorch."""


def _explain(reason: str) -> None:
    if reason not in _reasons_given:
        _reasons_given.add(reason)
        warnings.warn(f"graphexec leaves a graph to PyTorch: {reason}", FallbackWarning, stacklevel=2)


def compile_graph(
    module: fx.GraphModule, arguments: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str = ""
) -> Any:
    """`options` are those of `load`. `mode` chooses among the default backend's settings, so it has no effect."""
    settings: dict[str, Any] = {**_DEFAULTS, **(options or {})}
    for name in settings.keys() - _DEFAULTS.keys():
        raise ArgumentError(f"graphexec has no option {name!r}; it has {', '.join(_DEFAULTS)}")
    if settings["threads"] is None:
        settings["threads"] = min(torch.get_num_threads(), thread_count(None))
    device = shared_device(**settings)
    try:
        require_runnable(module.graph, arguments)
        results = Results(module.graph)
        if not results.computed:
            return module.forward
        with Compiling():  # pauses the collector, as each of its passes over PyTorch's heap is slow
            captured = capture(module, arguments, results.computed)
        return CompiledGraph(module, Models(captured, module.graph, arguments, device, settings), results).run
    except Error as error:
        _explain(str(error))
        return module.forward


compile_graph.reset = _reasons_given.clear  # type: ignore[attr-defined]  # torch.compiler.reset() calls it


class CompiledGraph:
    def __init__(self, module: fx.GraphModule, models: Models, results: Results) -> None:
        self._module = module
        self._models = models
        self._results = results
        has_bfloat16 = any(example(node).dtype == torch.bfloat16 for node in results.computed)
        self._as_tensor = as_tensor if has_bfloat16 else torch.from_numpy
        self._last_seconds = np.inf
        self._is_checked = False
        self._is_abandoned = False

    def run(self, *arguments: Any) -> Any:
        if self._is_abandoned:
            return self._module.forward(*arguments)
        try:
            if self._last_seconds > _WORTH_A_PAUSE_SECONDS and self._models.threads > 1:
                _pause_openmp(_OMP_PAUSE_SOFT)
            start = perf_counter()
            arrays = self._models.run(arguments)
            self._last_seconds = perf_counter() - start
            results: Sequence[Any] = tuple(map(self._as_tensor, arrays))
            if not self._results.are_all_computed:
                results = self._results.completed(arguments, results)
            if not self._is_checked:
                self._check(arguments, results)
            return results
        except Error as error:
            reason = str(error)
        results = self._module.forward(*arguments)  # which raises its own error if the arguments are at fault
        self._is_abandoned = True
        _explain(reason)
        return results

    def _check(self, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        """The exporter's spelling of a rare operator can differ from PyTorch's, so the first call runs both."""
        expected = self._module.forward(*arguments)
        is_narrow = self._models.precision == "fast" or any(map(_is_half, (*arguments, *expected)))
        limit = _FAR_IN_FEWER_BITS if is_narrow else _FAR_IN_FLOAT32
        for ours, theirs in zip(results, expected, strict=True):
            if isinstance(theirs, torch.Tensor) and not (gap := _gap(ours, theirs)) <= limit:
                raise UnsupportedError(f"its first result differed from PyTorch's by {gap:.1e}")
        self._is_checked = True


def _is_half(item: Any) -> bool:
    return getattr(item, "dtype", None) in (torch.float16, torch.bfloat16)


def _gap(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return np.inf
    if theirs.is_floating_point():
        return distance(borrowed(ours), borrowed(theirs))
    return float(np.count_nonzero(borrowed(ours) != borrowed(theirs)) / max(theirs.numel(), 1))  # rounding tips a few
