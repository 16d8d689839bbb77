"""OrtValue: an array, or a list of them, with ONNX Runtime's methods."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphexec._kernels.runtime.dlpack import from_dlpack
from graphexec.ir.dtypes import Array, DType
from graphexec.onnx.file.schema import ELEMENT_TYPES, code_of, dtype_of
from graphexec.onnxruntime.errors import InvalidArgument
from graphexec.support.record import Record


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise InvalidArgument(f'tensors are passed in the memory of the "cpu", not of {device_type!r}')


def element_dtype(element_type: Any) -> DType:
    """From ONNX's number for a type, or from NumPy's type."""
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


class OrtDevice(Record):
    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        require_cpu(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    device_type = device_vendor_id = device_mem_type = device_id


class OrtValue:
    def __init__(self, value: Any) -> None:
        """An array must lie in C order, as its address is given out."""
        self._value: Any = value._value if isinstance(value, OrtValue) else value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        if (dtype := dtype_of(onnx_element_type)).itemsize != data.itemsize or dtype.hasobject:
            raise InvalidArgument(f"cannot read the bits of {data.dtype} as {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, element_dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """`data` is a tensor of any library, or a capsule."""
        tensor = data if hasattr(data, "__dlpack__") else SimpleNamespace(__dlpack__=lambda **options: data)
        return cls.ortvalue_from_numpy(from_dlpack(tensor))

    @property
    def _ortvalue(self) -> OrtValue:
        """ONNX Runtime's value wraps a native one, which libraries reach for."""
        return self

    def _get_c_value(self) -> OrtValue:
        return self

    def numpy(self) -> Any:
        return self._value

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self._value, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._value.__dlpack__(**options)

    to_dlpack = __dlpack__

    def __dlpack_device__(self) -> Any:
        return self._value.__dlpack_device__()

    def update_inplace(self, data: Array | OrtValue) -> None:
        array = np.asarray(data)
        if (array.dtype, array.shape) != (self._value.dtype, self._value.shape):
            held = f"{self._value.dtype} of shape {self._value.shape}"
            raise InvalidArgument(f"cannot write {array.dtype} of shape {array.shape} to {held}")
        self._value[...] = array

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def element_type(self) -> int:
        return code_of((self._value[0] if self.is_tensor_sequence() else self._value).dtype)

    def data_type(self) -> str:
        tensor = f"tensor({ELEMENT_TYPES[self.element_type()].onnx_name})"
        return f"seq({tensor})" if self.is_tensor_sequence() else tensor

    def tensor_size_in_bytes(self) -> int:
        return int(self._value.nbytes)

    def data_ptr(self) -> int:
        return int(self._value.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(element, np.ndarray) for element in self._value)

    def is_sparse_tensor(self) -> bool:
        return False
