"""A segment: a part of a model that is traced whole, once the values that its shapes wait for have been computed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphexec._kernels.runtime.host_steps import Execute
from graphexec.errors import DTypeError
from graphexec.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from graphexec.ir.graph import Graph, Value
from graphexec.ir.source import Source, TensorInfo
from graphexec.ir.value import MOST_SYMBOLIC_ELEMENTS
from graphexec.onnx.file.document import Node
from graphexec.onnx.tracer import trace_outputs
from graphexec.ops.views import BEYOND_ANY_SIZE
from graphexec.support.recent import with_newest

_ARRAYS = (np.ndarray, np.generic)
_MOST_VARIANTS = 16
_DENOMINATOR = 2**32  # makes any float32 from 1/512 up a whole number
_LARGEST_FRACTION = 256  # whose numerator is the longest axis that a plan takes


class Executable(Protocol):
    def execute(self, inputs: list[Any], /) -> list[Any]: ...


MakeRunner = Callable[[Source, tuple[str, ...]], Executable]


class _Varies(NamedTuple):
    """An element that arrives as the width of an empty array, so that a new value needs no new plan."""

    sign: int


_POSITIVE, _NEGATIVE = _Varies(1), _Varies(-1)
_BOUNDS = {_POSITIVE: (0, BEYOND_ANY_SIZE - 1), _NEGATIVE: (1 - BEYOND_ANY_SIZE, -2)}


class _Awaited(NamedTuple):
    """What the plans of a segment take for granted about a value that its shapes wait for."""

    dtype: DType
    shape: tuple[int, ...]
    elements: tuple[Hashable, ...]
    denominator: int = 1  # of all the elements


def _numbers(name: str, value: Any) -> Any:
    if not isinstance(value, _ARRAYS) or value.dtype.hasobject:
        raise DTypeError(f"{name!r} is read as a tensor of numbers, but is not one")
    return value


def _are_fixed_point(numbers: list[float]) -> bool:
    """Whether these are a few fractions, such as scales, that can vary as whole numerators."""
    is_few = len(numbers) <= MOST_SYMBOLIC_ELEMENTS and any(n % 1 for n in numbers)
    return is_few and all(abs(n) < _LARGEST_FRACTION and n * _DENOMINATOR % 1 == 0 for n in numbers)


def _split(array: Array, carriers: list[Array]) -> _Awaited:
    """Adds to `carriers` an array for each element that varies."""
    elements = array.ravel().tolist()
    dtype = array.dtype
    denominator = 1
    if dtype.kind in "iub":
        are_whole = dtype.kind != "b"
    else:
        if dtype == FLOAT32 and _are_fixed_point(elements):
            denominator = _DENOMINATOR
            elements = [number * denominator for number in elements]
        are_whole = all(n % 1 == 0 for n in elements)
    if are_whole and len(elements) <= MOST_SYMBOLIC_ELEMENTS:
        for index, number in enumerate(elements):
            is_flag = number == -1 or abs(number) >= BEYOND_ANY_SIZE  # "the rest", "to the end"
            if denominator > 1 or not is_flag:
                carriers.append(np.empty((0, int(abs(number))), BOOL))
                elements[index] = _NEGATIVE if number < 0 else _POSITIVE
    return _Awaited(dtype, array.shape, tuple(elements), denominator)


@dataclass(frozen=True)
class _Variant:
    """A segment as a Source."""

    producers: Mapping[str, Node]
    inputs: Sequence[TensorInfo]
    awaited: dict[str, _Awaited]
    outputs: Sequence[TensorInfo] = ()

    @property
    def variant(self) -> str:
        return repr((self.inputs, self.awaited))

    def trace(self, graph: Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        values = dict(graph.inputs)
        for name, (dtype, shape, elements, denominator) in self.awaited.items():
            if not any(isinstance(element, _Varies) for element in elements):
                values[name] = graph.constant(np.array(elements, dtype).reshape(shape))
                continue
            sizes = [
                element.sign * values[f"{name}[{index}]"].shape[1] if isinstance(element, _Varies) else element
                for index, element in enumerate(elements)
            ]
            integers = dtype if dtype.kind in "iu" else INT64
            numerators = graph.sizes(np.array(sizes, object).reshape(shape), integers)
            values[name] = (numerators.astype(FLOAT64) / denominator if denominator > 1 else numerators).astype(dtype)
        return trace_outputs(graph, self.producers, values, outputs)


class Segment:
    def __init__(
        self,
        producers: Mapping[str, Node],
        tensors: list[TensorInfo],
        awaited: list[str],
        outputs: list[str],
        make_runner: MakeRunner,
    ) -> None:
        """The dtypes of `tensors` are taken from the first run."""
        self.inputs = [*(info.name for info in tensors), *awaited]
        self.outputs = outputs
        self.fresh: Collection[str] = outputs
        self.tensors = tensors
        self._producers = producers
        self._awaited = awaited
        self._make_runner = make_runner
        self.runners: dict[tuple[_Awaited, ...], Executable] = {}

    def function(self) -> Callable[[dict[str, Any]], Sequence[Any]]:
        return self._run_variant if self._awaited else Execute(partial(self._runner, ()), self.inputs)

    def choose(self, values: dict[str, Any]) -> tuple[Executable, list[Any], tuple[_Awaited, ...]]:
        """The runner for these values, its inputs, and what it takes for granted."""
        arrays = [values[info.name] for info in self.tensors]
        key = tuple([_split(_numbers(n, values[n]), arrays) for n in self._awaited])
        return self._runner(key, arrays), arrays, key

    @staticmethod
    def bounds(key: tuple[_Awaited, ...]) -> list[tuple[int, int]] | None:
        """The least and the most that keep to `key`: for each awaited value's rank, sizes and elements, if integers."""
        if any(value.dtype not in (INT32, INT64) for value in key):
            return None
        numbers: list[Any] = [number for value in key for number in (len(value.shape), *value.shape, *value.elements)]
        return [_BOUNDS.get(number, (number, number)) for number in numbers]

    def _run_variant(self, values: dict[str, Any]) -> Sequence[Any]:
        runner, arrays, _ = self.choose(values)
        return runner.execute(arrays)

    def _runner(self, key: tuple[_Awaited, ...], arrays: list[Any]) -> Executable:
        runner = self.runners.get(key)
        if runner is None:
            variant = self._variant(arrays, dict(zip(self._awaited, key, strict=True)))
            runner = self._make_runner(variant, tuple(self.outputs))
            self.runners = with_newest(self.runners, key, runner, _MOST_VARIANTS)
        return runner

    def _variant(self, arrays: list[Any], awaited: dict[str, _Awaited]) -> _Variant:
        given = zip(self.tensors, arrays, strict=False)
        inputs = [info._replace(dtype=_numbers(info.name, array).dtype) for info, array in given]
        for name, value in awaited.items():
            varying = (index for index, element in enumerate(value.elements) if isinstance(element, _Varies))
            inputs += [TensorInfo(f"{name}[{index}]", BOOL, (0, None)) for index in varying]
        return _Variant(self._producers, inputs, awaited)
