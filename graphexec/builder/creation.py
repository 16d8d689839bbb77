"""Tensors from nothing. With a size that varies, each is a value of that size's graph; otherwise, a NumPy array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphexec.builder.recording import recording_of
from graphexec.ir.callers import by_spelling
from graphexec.ir.dtypes import FLOAT32, as_dtype
from graphexec.ir.size import Dim
from graphexec.ops.functional import counting
from graphexec.ops.views import broadcast_to


@by_spelling
def arange(start: Dim | float, stop: Dim | float | None = None, step: float = 1, dtype: DTypeLike | None = None) -> Any:
    bounds: tuple[Any, Any] = (0, start) if stop is None else (start, stop)
    graph = recording_of(bounds)
    return np.arange(*bounds, step, dtype=dtype) if graph is None else counting.arange(graph, *bounds, step, dtype)


@by_spelling
def full(shape: Dim | Sequence[Dim], fill_value: float, dtype: DTypeLike | None = None) -> Any:
    sizes: tuple[Any, ...] = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    natural = FLOAT32 if type(fill_value) is float else np.result_type(fill_value)
    fill = np.array(fill_value, as_dtype(dtype or natural))
    graph = recording_of(sizes)
    return np.full(sizes, fill) if graph is None else broadcast_to(graph.constant(fill), sizes)


def zeros(shape: Dim | Sequence[Dim], dtype: DTypeLike = FLOAT32) -> Any:
    return full(shape, 0, dtype)


def ones(shape: Dim | Sequence[Dim], dtype: DTypeLike = FLOAT32) -> Any:
    return full(shape, 1, dtype)
