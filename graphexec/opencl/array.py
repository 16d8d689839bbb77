"""Arrays that stay on a device from one run to the next."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphexec.errors import ArgumentError, DTypeError
from graphexec.ir.dtypes import Array, DType
from graphexec.opencl.engine import Engine, engine_named
from graphexec.plan.resident import Resident


class DeviceArray(Resident):
    __slots__ = ("dtype", "engine", "memory", "nbytes", "shape")

    def __init__(self, engine: Engine, shape: tuple[int, ...], dtype: DType) -> None:
        """New memory, in a held engine."""
        if dtype.hasobject or dtype.kind in "SUT":
            raise DTypeError(f"an OpenCL device holds only numbers, got {dtype}")
        self.engine = engine
        self.shape = shape
        self.dtype = dtype
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.memory = engine.allocate(self.nbytes, recycled=True)

    @classmethod
    def holding(cls, engine: Engine, array: Array) -> "DeviceArray":
        result = cls(engine, array.shape, array.dtype)
        engine.queue.upload(array, result.memory)
        return result

    def write(self, array: ArrayLike) -> None:
        with self.engine.held():
            self.engine.queue.upload(np.broadcast_to(np.asarray(array, self.dtype), self.shape), self.memory)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("an array on a device is not a NumPy array without a copy")
        with self.engine.held():
            return np.asarray(self.engine.queue.download(np.empty(self.shape, self.dtype), self.memory), dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype} of shape {self.shape}>"


def to_device(array: ArrayLike, device: str = "opencl") -> DeviceArray:
    engine = engine_named(device)
    with engine.held():
        return DeviceArray.holding(engine, np.asarray(array))
