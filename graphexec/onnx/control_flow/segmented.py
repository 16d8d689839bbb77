"""The Model for a file with control flow, shapes that depend on data, or values that are not tensors of numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphexec._kernels.runtime.host_steps import ScheduleRunner
from graphexec.errors import DTypeError
from graphexec.ir.source import Source, TensorInfo
from graphexec.model import Model, native_runner
from graphexec.onnx.control_flow.interpreter import Interpreter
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
        return SegmentedRunner(source, outputs, partial(native_runner, self.device))


class SegmentedRunner(ScheduleRunner):
    def __init__(self, source: OnnxSource, outputs: tuple[str, ...], make_runner: MakeRunner) -> None:
        self._declared = source.document.inputs
        tensors = {info.name: info for info in source.inputs}
        self.interpreter = Interpreter(source.document.body, outputs, source.flow, make_runner, tensors)
        shared = [position for position, is_fresh in enumerate(self.interpreter.is_fresh) if not is_fresh]
        super().__init__(
            self.interpreter.call, [item.tensor if item.is_tensor else None for item in self._declared], shared
        )

    def ordered(self, feeds: Mapping[str, Any]) -> list[Any]:
        empty = {info.name: None for info, type_ in self._declared if type_.startswith("optional")}
        return feeding.ordered([info for info, _ in self._declared], {**empty, **feeds} if empty else feeds)

    def checked(self, index: int, value: Any) -> Any:
        return _checked(*self._declared[index], value)

    def copied(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.copied, value))
        if isinstance(value, dict):
            return dict(value)
        return None if value is None else np.array(value, order="C")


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
    if not all(isinstance(element, str | bytes) for element in array.flat):
        raise DTypeError(f'input "{info.name}": expected strings')
    texts = [text if isinstance(text, str) else text.decode(errors="surrogateescape") for text in array.flat]
    return np.array(texts, object).reshape(array.shape)
