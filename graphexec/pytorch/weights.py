"""Copies of a module's parameters, and the watch that tells when they are out of date.

A tensor's version counter misses writes through `.data`. So its storage is marked copy-on-write, with no other owner:
PyTorch takes the mark off, and moves nothing, before it gives any write access. Memory that PyTorch shares with a file
or with NumPy may take no mark, or be written behind its back. There the version counter and a sample stand in.
"""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from graphexec.ir.data import Data
from graphexec.ir.dtypes import Array
from graphexec.pytorch.tensors import borrowed

_SAMPLED_ELEMENTS = 16  # of a matrix; each is a cache miss on every call
_is_marked = torch._C._is_cow_tensor

_watches = weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet["Watch"]]()
_copies = weakref.WeakValueDictionary[Hashable, "Copy"]()


@dataclass(eq=False)
class Copy:
    """A parameter's values. Graphs that share a copy share what is packed from it."""

    data: Data

    def matches(self, tensor: torch.Tensor) -> bool:
        bits = f"u{tensor.itemsize}"  # so that a NaN equals itself
        return np.array_equal(self.data.array().view(bits), borrowed(tensor).view(bits))


def copy_of(tensor: torch.Tensor) -> Copy:
    place = tensor.const_data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    copy = _copies.get(place)
    if copy is None or not copy.matches(tensor):
        copy = _copies[place] = Copy(Data(borrowed(tensor).copy()))
    return copy


class Watch:
    """Tells whether some tensors may have been written to. It does not keep them alive."""

    def __init__(self, tensors: Sequence[torch.Tensor], on_free: Callable[[object], object]) -> None:
        storages = [tensor.untyped_storage() for tensor in tensors]
        self._references = [weakref.ref(storage, on_free) for storage in storages]
        for tensor, storage in zip(tensors, storages, strict=True):
            _mark(tensor, _watches.setdefault(storage, weakref.WeakSet()))
        for storage in storages:
            _watches[storage].add(self)
        self.has_missed_a_write = False
        self._marks = list(map(_is_marked, tensors))
        self._shared = [
            place for place, storage in enumerate(storages) if not (self._marks[place] and storage.resizable())
        ]
        self._counted = [place for place in self._shared if not tensors[place].is_inference()]
        self._samples = [_sample(borrowed(tensors[place])) for place in self._shared]
        self._state = self._state_of(tensors)

    def is_undisturbed(self, tensors: Sequence[torch.Tensor]) -> bool:
        """`tensors` lie where the watched ones did."""
        if self.has_missed_a_write or list(map(_is_marked, tensors)) != self._marks:
            return False
        return not self._shared or self._state_of(tensors) == self._state

    def _state_of(self, tensors: Sequence[torch.Tensor]) -> tuple[list[int], list[bytes]]:
        return [tensors[place]._version for place in self._counted], [sample.tobytes() for sample in self._samples]


def _mark(tensor: torch.Tensor, watches: weakref.WeakSet[Watch]) -> None:
    """A new mark hides the loss of an old one from the other watches, so they are told."""
    if not _is_marked(tensor):
        with contextlib.suppress(RuntimeError):  # the memory is not PyTorch's own
            torch._lazy_clone(tensor.detach())
            for watch in watches:
                watch.has_missed_a_write = True


def _sample(array: Array) -> Array:
    """All of a vector, and otherwise elements along a diagonal."""
    if array.ndim < 2 or array.size <= _SAMPLED_ELEMENTS:
        return array
    step = sum(
        (length - 1) // (_SAMPLED_ELEMENTS - 1) * stride
        for length, stride in zip(array.shape, array.strides, strict=True)
    )
    return np.lib.stride_tricks.as_strided(array, [_SAMPLED_ELEMENTS], [step]) if step else array
