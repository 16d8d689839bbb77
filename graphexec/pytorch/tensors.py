"""Tensors as arrays and back, in the same memory."""

from types import SimpleNamespace

import numpy as np
import torch

from graphexec.ir.dtypes import Array, as_dtype

_NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
DTYPES = {getattr(torch, name): as_dtype(name) for name in _NAMES}


def borrowed(tensor: torch.Tensor) -> Array:
    """A read-only view that is valid while the tensor keeps its memory.

    `numpy()` would forbid resizing the tensor for good, and like DLPack it counts as a write; see weights.py.
    """
    dtype = DTYPES[tensor.dtype]
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    interface = {
        "data": (tensor.const_data_ptr(), True),
        "shape": tensor.shape,
        "strides": None if tensor.is_contiguous() else tuple(step * dtype.itemsize for step in tensor.stride()),
        "typestr": dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


def as_tensor(array: Array) -> torch.Tensor:
    return (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype.kind == "V"
        else torch.from_numpy(array)
    )
