"""Tensors as arrays and back, in the same memory."""

import ctypes
import sys

import numpy as np
import torch

from graphexec.ir.dtypes import Array, as_dtype

_NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
DTYPES = {getattr(torch, name): as_dtype(name) for name in _NAMES}
# From address 1 on, since NumPy takes a buffer at 0 for none. An offset into it is the quickest way to view an address.
_ALL_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(1)).toreadonly()


def borrowed(tensor: torch.Tensor) -> Array:
    """A read-only view that is valid while the tensor keeps its memory.

    `numpy()` would forbid resizing the tensor for good, and like DLPack it counts as a write; see weights.py.
    """
    dtype = DTYPES[tensor.dtype]
    strides = None if tensor.is_contiguous() else [step * dtype.itemsize for step in tensor.stride()]
    address = tensor.const_data_ptr() or 1  # an empty tensor has none
    return np.ndarray(tensor.shape, dtype, _ALL_MEMORY, address - 1, strides)


def as_tensor(array: Array) -> torch.Tensor:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
