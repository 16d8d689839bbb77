"""Descriptions of tensors, and memory that holds one in any layout."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphexec._kernels.runtime.dlpack import from_dlpack
from graphexec.errors import ArgumentError, DTypeError, OutOfMemoryError, ShapeError
from graphexec.ir.dtypes import FLOAT32, UINT8, Array, DType, as_dtype, is_float
from graphexec.plan.resident import Resident
from graphexec.primitives.layouts import Layout

_Sizes = tuple[int | str, ...]


@dataclass(frozen=True, init=False)
class Desc:
    """A tensor's logical shape, its dtype, and its layout: a format tag, or strides in elements.

    A size or a stride that is known only at run time is a name. The layout "any" leaves the choice to a primitive.
    """

    shape: tuple[int | str, ...]
    dtype: DType
    layout: Layout
    strides: tuple[int | str, ...] | None  # only where they may leave gaps; `layout` then has their order
    is_any: bool  # `layout` then means nothing

    def __init__(
        self,
        shape: Sequence[int | str],
        dtype: DTypeLike = FLOAT32,
        layout: str | Layout | None = None,
        *,
        strides: Sequence[int | str] | None = None,
    ) -> None:
        if not isinstance(shape, tuple | list) or not all(map(_is_size, shape)):
            raise ShapeError(f"a shape is a tuple of whole numbers and names, got {shape!r}")
        shape = tuple(length if isinstance(length, str) else int(length) for length in shape)
        if strides is not None:
            if layout is not None:
                raise ArgumentError("give either a layout or strides, not both")
            layout, strides = _ordered(shape, tuple(strides))
        is_any = layout == "any"
        layout = layout if isinstance(layout, Layout) else Layout.parse(None if is_any else layout, len(shape))
        if any(isinstance(shape[axis], str) for axis, _ in layout.blocks):
            raise ShapeError(f"layout {layout} needs fixed sizes on its blocked axes, got shape {shape}")
        dtype = as_dtype(dtype)
        if not (is_float(dtype) or dtype.kind in "biu"):
            raise DTypeError(f"a tensor holds real numbers or booleans, got {dtype}")
        vars(self).update(shape=shape, dtype=dtype, layout=layout, strides=strides, is_any=is_any)

    @classmethod
    def of(cls, tensor: Any) -> Desc:
        """The description of a memory, an array or a DLPack tensor."""
        return tensor.desc if isinstance(tensor, Memory) else Memory.wrap(tensor).desc

    @property
    def nbytes(self) -> int:
        """With padding and gaps."""
        if self.is_any:
            raise ArgumentError('the layout "any" describes no memory; take the Desc that the primitive chose')
        shape = _fixed("shape", self.shape)
        if self.strides is None:
            return math.prod(self.layout.stored_shape(shape)) * self.dtype.itemsize
        steps = zip(shape, _fixed("strides", self.strides), strict=True)
        return (1 + sum((n - 1) * stride for n, stride in steps)) * self.dtype.itemsize

    def settled(self, choice: Layout) -> Desc:
        """With `choice` in place of the layout "any", or row-major if that cannot describe this shape."""
        suits = len(choice.order) == len(self.shape) and all(isinstance(self.shape[a], int) for a, _ in choice.blocks)
        return Desc(self.shape, self.dtype, choice if suits else None) if self.is_any else self

    def fits(self, shape: Sequence[int | str]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(isinstance(own, str) or own == given for own, given in pairs)

    def around(self, storage: Array | Resident) -> Memory:
        """The memory that has this storage, which tells any sizes that vary."""
        desc = self
        memory = Memory.__new__(Memory)
        if str in map(type, self.shape):
            stored = dict(zip(self.layout.order, storage.shape, strict=False))
            shape = [stored[axis] if isinstance(length, str) else length for axis, length in enumerate(self.shape)]
            desc = Desc(shape, self.dtype, self.layout)
        memory.desc = desc
        memory._storage = storage
        return memory

    def __str__(self) -> str:
        shape = f"({', '.join(map(str, self.shape))}{',' * (len(self.shape) == 1)})"
        layout = "any" if self.is_any else None if self.layout.is_row_major else self.layout
        return f"{self.dtype} of shape {shape}" + (f" in layout {layout}" if layout else "")


def _is_size(length: Any) -> bool:
    return bool(length) if isinstance(length, str) else isinstance(length, int | np.integer) and int(length) >= 0


def _fixed(label: str, items: Sequence[int | str]) -> list[int]:
    sizes = [item for item in items if not isinstance(item, str)]
    if len(sizes) < len(items):
        raise ShapeError(f"expected fixed sizes, got {label} {tuple(items)}")
    return sizes


def _ordered(shape: _Sizes, strides: _Sizes) -> tuple[Layout, _Sizes | None]:
    """The order of the axes by their strides, and the strides unless that order says it all.

    A stride that is a name counts as larger than any number.
    """
    if len(strides) != len(shape) or not all(isinstance(stride, int | np.integer | str) for stride in strides):
        raise ShapeError(f"strides {strides} do not fit shape {shape}")
    magnitudes = [math.inf if isinstance(stride, str) else abs(stride) for stride in strides]
    steps = [length not in (0, 1) for length in shape]
    stepping = iter(sorted(itertools.compress(range(len(shape)), steps), key=lambda axis: -magnitudes[axis]))
    order = tuple(next(stepping) if steps[axis] else axis for axis in range(len(shape)))
    lengths = [math.nan if isinstance(shape[axis], str) else shape[axis] for axis in order]
    dense = (not steps[axis] or strides[axis] == math.prod(lengths[place + 1 :]) for place, axis in enumerate(order))
    return Layout(order), None if 0 in shape or all(dense) else strides


def zeros(shape: Sequence[int], dtype: DType) -> Array:
    """Pages that are never touched cost nothing."""
    if any(length < 0 for length in shape):
        raise ShapeError(f"a size cannot be negative, got {tuple(shape)}")
    try:
        return np.zeros(shape, dtype)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"cannot allocate {math.prod(shape) * dtype.itemsize:,} bytes") from None


def as_array(tensor: Any) -> Array:
    """An array or a DLPack tensor as an array, without a copy."""
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor)
    if not hasattr(tensor, "__dlpack__"):
        raise DTypeError(f"expected a memory, an array or a DLPack tensor, got {type(tensor).__name__}")
    try:
        return from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError) as error:
        raise DTypeError(f"NumPy cannot share this tensor: {error}") from error


class Memory:
    """A tensor in a layout. New memory is zero; `buffer`, if given, is used in place, as it is.

    Memory on a device other than the CPU is reached through `map`.
    """

    _unpacked: Array | None = None  # the copy that stands in for blocked or device storage while it is mapped

    def __init__(self, desc: Desc, buffer: Any = None, *, device: str = "cpu") -> None:
        if not isinstance(desc, Desc):
            raise DTypeError(f"a memory needs a Desc, got {type(desc).__name__}; Memory.wrap takes an array")
        self.desc = desc
        if device != "cpu" and (desc.strides or buffer is not None):
            raise ArgumentError("memory on a device has no gaps, and cannot use a buffer of the host")
        strides = _fixed("strides", desc.strides) if desc.strides else None
        if strides and min(strides) < 0:
            raise ArgumentError(f"strides {desc.strides} step out of the buffer; wrap an array that has them")
        block = zeros([desc.nbytes], UINT8) if buffer is None else as_array(buffer)
        if not block.flags.c_contiguous or block.nbytes < desc.nbytes:
            raise ArgumentError(f"{desc} needs a contiguous buffer of {desc.nbytes} bytes, got {block.nbytes}")
        steps = strides and [strides[axis] * desc.dtype.itemsize for axis in desc.layout.order]
        raw = block.reshape(-1).view(np.uint8)
        self._storage: Any = np.ndarray(desc.layout.stored_shape(desc.shape), desc.dtype, raw, strides=steps)
        if device != "cpu":
            from graphexec.opencl import to_device  # pyopencl is optional

            self._storage = to_device(self._storage, device)

    @classmethod
    def wrap(cls, tensor: Any) -> Memory:
        """An array or a DLPack tensor, with the strides that it has, and without a copy."""
        if isinstance(tensor, Resident):
            return Desc(tensor.shape, tensor.dtype).around(tensor)
        array = as_array(tensor)
        desc = Desc(array.shape, array.dtype, strides=[stride // array.itemsize for stride in array.strides])
        return desc.around(desc.layout.pack(array))

    @property
    def storage(self) -> Any:
        """The elements in the order in which they lie, padding included: an array of NumPy's, or one on a device."""
        if self._unpacked is not None:
            raise ArgumentError("the memory is mapped; unmap it first")
        return self._storage

    def map(self) -> Array:
        """The tensor in its logical shape, to read or write until `unmap`."""
        array: Array = self.desc.layout.unpack(np.asarray(self.storage), self.desc.shape)
        if self.desc.layout.blocks or isinstance(self._storage, Resident):
            self._unpacked = array = array.copy()
        return array

    def unmap(self) -> None:
        unpacked, self._unpacked = self._unpacked, None
        if unpacked is not None and isinstance(self._storage, Resident):
            self._storage.write(self.desc.layout.pack(unpacked))
        elif unpacked is not None and self._storage.flags.writeable:
            self._storage[...] = self.desc.layout.pack(unpacked)

    @contextlib.contextmanager
    def mapped(self) -> Iterator[Array]:
        array = self.map()
        try:
            yield array
        finally:
            self.unmap()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.desc.layout.blocks and copy is False:
            raise ArgumentError(f"memory in layout {self.desc.layout} is not an array without a copy")
        array = self.desc.layout.unpack(np.asarray(self.storage, copy=copy and None), self.desc.shape)
        return np.array(array, dtype, copy=True if self.desc.layout.blocks else copy)

    def __repr__(self) -> str:
        return f"<Memory {self.desc}>"
