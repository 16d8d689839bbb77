"""Inputs and outputs that are bound ahead of a run, perhaps by their address."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphexec.ir.dtypes import Array, DType
from graphexec.onnx.file.schema import ELEMENT_TYPES, code_of, dtype_of
from graphexec.onnxruntime.errors import InvalidArgument

if TYPE_CHECKING:
    from graphexec.onnxruntime.session import InferenceSession


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise InvalidArgument(f'tensors are passed in the memory of the "cpu", not of {device_type!r}')


def _dtype(element_type: Any) -> DType:
    """From ONNX's number for a type, or from NumPy's type."""
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    dtype = _dtype(element_type)
    nbytes = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or (nbytes and not address):
        raise InvalidArgument(f"cannot bind {dtype} at the address {address}")
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address or 1)), dtype).reshape(shape)


class OrtValue:
    """An array."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _require_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def update_inplace(self, np_arr: Array) -> None:
        if (np_arr.dtype, np_arr.shape) != (self._array.dtype, self._array.shape):
            held = f"{self._array.dtype} of shape {self._array.shape}"
            raise InvalidArgument(f"cannot write {np_arr.dtype} of shape {np_arr.shape} to {held}")
        self._array[...] = np_arr

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return code_of(self._array.dtype)

    def data_type(self) -> str:
        return f"tensor({ELEMENT_TYPES[self.element_type()].onnx_name})"

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, Array] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None where each run makes a new array
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_cpu(device_type)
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
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f'output "{name}": an address needs an element type and a shape')
        else:
            self._outputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def run(self, session: InferenceSession, run_options: Any) -> None:
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        arrays = session.run(list(self._outputs), self._inputs, run_options)
        self._results = []
        for (name, bound), array in zip(self._outputs.items(), arrays, strict=True):
            if bound is not None:
                try:
                    bound.update_inplace(array)
                except InvalidArgument as error:
                    raise InvalidArgument(f'output "{name}": {error}') from None
            self._results.append(bound or OrtValue(array))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run ends only when its results are in memory."""

    synchronize_outputs = synchronize_inputs
