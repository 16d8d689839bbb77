"""Copies of a module's parameters, and the watch that tells when they are out of date.

A tensor's version counter misses writes through `.data`. So its storage is marked copy-on-write, with no other owner:
PyTorch takes the mark off, and moves nothing, before it gives any write access. Memory that PyTorch shares with NumPy
or another process can be written behind its back, so it is never copied.
"""

import contextlib
import gc
import mmap
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds

from graphexec.ir.data import Data
from graphexec.pytorch.tensors import borrowed
from graphexec.system import private_file_mappings

_OWN_USERS = 2  # of a storage: its tensor, and its Python object
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_is_marked = torch._C._is_cow_tensor

_watches = weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet["Watch"]]()
_vacated = weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage]()  # another thread may be reading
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
    """Tells whether some tensors may have been written to. It does not keep them alive.

    It cannot answer for those whose memory is shared, which `covered` leaves out.
    """

    def __init__(self, tensors: Sequence[torch.Tensor], on_free: Callable[[object], object]) -> None:
        storages = [tensor.untyped_storage() for tensor in tensors]
        self._references = [weakref.ref(storage, on_free) for storage in storages]
        for tensor, storage in zip(tensors, storages, strict=True):
            _mark(tensor, _watches.setdefault(storage, weakref.WeakSet()))
        for storage in storages:
            _watches[storage].add(self)
        self.has_missed_a_write = False
        self._marks = list(map(_is_marked, tensors))
        self.covered = [n for n, storage in enumerate(storages) if self._marks[n] and not _has_other_users(storage)]

    def is_undisturbed(self, tensors: Sequence[torch.Tensor]) -> bool:
        """`tensors` lie where the watched ones did."""
        return not self.has_missed_a_write and list(map(_is_marked, tensors)) == self._marks


def move_out_of_files(tensors: Sequence[torch.Tensor]) -> None:
    """A private mapping, as safetensors makes, takes no mark. If nothing else sees it, its contents may move."""
    foreign = [tensor for tensor in tensors if not tensor.untyped_storage().resizable()]
    mappings = private_file_mappings() if foreign else []
    mapped = [tensor for tensor in foreign if any(tensor.const_data_ptr() in mapping for mapping in mappings)]
    alone = [tensor for tensor in mapped if not _has_other_users(tensor.untyped_storage())]
    if alone and not gc.get_freeze_count():  # frozen objects cannot be searched
        starts, ends = np.array([*_reachable_memory()]).reshape(-1, 2).T
        for tensor in alone:
            start, end = _span_of(tensor)
            if np.count_nonzero((starts < end) & (start < ends)) == 1:  # the tensor itself
                storage = tensor.untyped_storage()
                _vacated[storage] = storage.clone()
                storage._swap_data_ptr_(_vacated[storage])


def _reachable_memory() -> Iterator[tuple[int, int]]:
    """That of each tensor and `mmap`. A storage does not tell that it came from one, by `from_numpy` or the like."""
    for item in [
        item for item in gc.get_objects() if type(item) in _PLAIN_TENSORS or issubclass(type(item), mmap.mmap)
    ]:
        with contextlib.suppress(RuntimeError, ValueError):  # it has no memory, or is closed
            yield _span_of(item) if type(item) in _PLAIN_TENSORS else byte_bounds(np.frombuffer(item, np.uint8))


def _span_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Of its whole storage, whose own `data_ptr` would count as a write."""
    start = tensor.const_data_ptr() - tensor.storage_offset() * tensor.itemsize
    return start, start + tensor.untyped_storage().nbytes()


def _has_other_users(storage: torch.UntypedStorage) -> bool:
    """Any of them may be a NumPy array or a DLPack capsule, which PyTorch does not tell from a view."""
    return bool(torch._C._storage_Use_Count(storage._cdata) > _OWN_USERS)


def _mark(tensor: torch.Tensor, watches: weakref.WeakSet[Watch]) -> None:
    """A new mark hides the loss of an old one from the other watches, so they are told."""
    if not _is_marked(tensor):
        with contextlib.suppress(RuntimeError):  # the memory is not PyTorch's own
            torch._lazy_clone(tensor.detach())
            for watch in watches:
                watch.has_missed_a_write = True
