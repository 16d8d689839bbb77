"""Inputs and outputs that are bound ahead of a run, perhaps by their address."""

import copy
import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphexec.ir.dtypes import Array
from graphexec.onnxruntime.errors import InvalidArgument
from graphexec.onnxruntime.values import OrtValue, element_dtype, require_cpu


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    dtype = element_dtype(element_type)
    nbytes = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or (nbytes and not address):
        raise InvalidArgument(f"cannot bind {dtype} at the address {address}")
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address or 1)), dtype).reshape(shape)


def _extent(array: Array) -> tuple[object, ...]:
    return array.__array_interface__["data"], array.dtype, array.shape, array.strides


class IOBinding:
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Array] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None where each run makes a new array
        self._results: list[OrtValue] = []

    @property
    def _iobinding(self) -> "IOBinding":
        """ONNX Runtime's binding wraps a native one, which libraries reach for."""
        return self

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f'output "{name}": an address needs an element type and a shape')
        else:
            self._outputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def shared_buffers(self) -> dict[str, str]:
        """For each output that is bound to the very memory of an input, that input."""
        inputs = {_extent(array): name for name, array in self._inputs.items() if isinstance(array, np.ndarray)}
        bound = {name: value.numpy() for name, value in self._outputs.items() if value and value.is_tensor()}
        return {name: inputs.pop(extent) for name, array in bound.items() if (extent := _extent(array)) in inputs}

    def run(self, run: Callable[[list[str], dict[str, Array]], list[Any]]) -> None:
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        arrays = run(list(self._outputs), self._inputs)
        self._results = []
        for (name, bound), array in zip(self._outputs.items(), arrays, strict=True):
            if bound is not None and not (bound.is_tensor() and _extent(array) == _extent(bound.numpy())):
                try:
                    bound.update_inplace(array)
                except InvalidArgument as error:
                    raise InvalidArgument(f'output "{name}": {error}') from None
            self._results.append(bound or OrtValue(array))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [copy.deepcopy(value.numpy()) for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run ends only when its results are in memory."""

    synchronize_outputs = synchronize_inputs
