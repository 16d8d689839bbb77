"""The Model for a file with control flow, shapes that depend on data, or values that are not tensors of numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphexec._kernels.ml.objects import are_all_str
from graphexec.errors import DTypeError
from graphexec.ir.source import Source, TensorInfo
from graphexec.model import Model, native_runner
from graphexec.onnx.control_flow.program import Program
from graphexec.onnx.control_flow.segments import MakeRunner
from graphexec.onnx.control_flow.switches import SwitchedRunner, Switches
from graphexec.onnx.operators.ml.maps import typed_map
from graphexec.onnx.source import OnnxSource
from graphexec.plan import feeds as feeding


class SegmentedModel(Model):
    """A sequence is a list, a map is a dict, an empty optional is None, and strings are arrays of objects."""

    is_one_graph = False

    def _prepare(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None) -> None:
        self.run(feeds, outputs)  # since data decides which segments there are

    def _new_runner(self, source: Source, outputs: tuple[str, ...]) -> Any:
        assert isinstance(source, OnnxSource)
        source.require_values(outputs)
        if (switches := Switches(source)).are_the_only_cuts():
            return SwitchedRunner(switches, outputs, self.device)
        return ProgramRunner(source, outputs, partial(native_runner, self.device))


class ProgramRunner:
    """Stands in for the native runner."""

    def __init__(self, source: OnnxSource, outputs: tuple[str, ...], make_runner: MakeRunner) -> None:
        self._inputs, self._declared, self._outputs = source.inputs, source.document.inputs, outputs
        declared = {info.name: info for info in source.inputs}
        self.program = Program(source.document.body, outputs, source.flow, make_runner, declared)
        self._names = declared.keys()
        self._shared = [position for position, is_fresh in enumerate(self.program.is_fresh) if not is_fresh]
        self._optionals = {info.name: None for info, type_ in self._declared if type_.startswith("optional")}
        self._shapes: list[Any] = [None] * len(declared)  # that each input last passed its checks with

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        if type(feeds) is dict and feeds.keys() == self._names:
            inputs = [feeds[name] for name in self._names]
        else:
            inputs = feeding.ordered(self._inputs, {**self._optionals, **feeds} if self._optionals else feeds)
        return dict(zip(self._outputs, self.execute(inputs), strict=True))

    def execute(self, inputs: Sequence[Any]) -> list[Any]:
        checked = list(inputs)
        for index, (info, type_) in enumerate(self._declared):
            value = checked[index]
            is_familiar = type(value) is np.ndarray and value.dtype is info.dtype and value.shape == self._shapes[index]
            if not is_familiar or (value.dtype.hasobject and not are_all_str(value)):
                checked[index] = value = _checked(info, type_, value)
                self._shapes[index] = getattr(value, "shape", None)
        results = self.program.call({}, *checked)
        for position in self._shared:
            results[position] = _copied(results[position])
        return results


def _checked(info: TensorInfo, type_: str, value: Any) -> Any:
    container, _, inner = type_.partition("(")
    if container == "optional":
        return None if value is None else _checked(info, inner, value)
    if container == "map":
        return typed_map(info, inner.startswith("string"), value)
    if container == "seq":
        if not isinstance(value, list | tuple):
            raise DTypeError(f'input "{info.name}": expected a list of arrays, got {type(value).__name__}')
        return [_checked(info._replace(shape=None), inner, element) for element in value]
    array = _texts(info, value) if info.dtype.hasobject else feeding.converted(info, value)
    feeding.check_shapes([info], [array.shape])
    return array


def _texts(info: TensorInfo, value: Any) -> Any:
    array = np.array(value, object)
    if are_all_str(array):
        return array
    if not all(isinstance(element, str | bytes) for element in array.flat):
        raise DTypeError(f'input "{info.name}": expected strings')
    texts = [text if isinstance(text, str) else text.decode(errors="surrogateescape") for text in array.flat]
    return np.array(texts, object).reshape(array.shape)


def _copied(value: Any) -> Any:
    if isinstance(value, list):
        return [_copied(element) for element in value]
    if isinstance(value, dict):
        return dict(value)
    return None if value is None else np.array(value, order="C")
