"""Where a device's work waits its turn: memory, transfers and launches, in the order in which they are asked for."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from graphexec._kernels.runtime.opencl_enqueue import enqueue
from graphexec.ir.dtypes import UINT8, Array
from graphexec.opencl.driver import LOADER, cl, error_of

# Enqueues a table of launches: for each its kernel, threads in a group, groups and count of arguments, then those.
# Given an array as well, it waits for them, and notes each one's nanoseconds there.
Launcher = Callable[[Array, Array | None], None]

_CHUNK = 2 << 20  # bytes; the host copies one chunk while the bus carries another


class Queue(Protocol):
    """Memory has an `int_ptr` and a `size`, and a kernel an `int_ptr`."""

    overlaps: bool  # whether a launch may begin before the last has ended; see kernels/overlap.cl

    def current(self) -> contextlib.AbstractContextManager[None]:
        """Lets this thread use the queue."""

    def allocate(self, nbytes: int, recycled: bool) -> Any: ...

    def upload(self, array: Array, memory: Any, offset: int = 0) -> None:
        """`array` is free to change as soon as this returns."""

    def download(self, array: Array, memory: Any, offset: int = 0) -> Array:
        """Fill the C-contiguous `array`."""

    def load(self, binary: bytes) -> Any:
        """The one kernel in a program's binary."""

    def launcher(self) -> Launcher:
        """For tables that name the same kernels each time."""

    def finish(self) -> None: ...


class OpenClQueue:
    overlaps = False

    def __init__(self, context: Any) -> None:
        self._context = context
        self._queue = cl.CommandQueue(context)
        self._pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self._queue))
        self._spare_bytes = context.devices[0].global_mem_size // 16
        functions = (LOADER.clSetKernelArg, LOADER.clEnqueueNDRangeKernel)
        self._functions = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        self._pinned = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, 2 * _CHUNK)
        both_ways: Any = cl.map_flags.READ | cl.map_flags.WRITE
        self._stages = cl.enqueue_map_buffer(self._queue, self._pinned, both_ways, 0, (2, _CHUNK), UINT8)[0]
        self._transfers = [cl.enqueue_marker(self._queue)] * 2
        self._stage = 0

    def current(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def allocate(self, nbytes: int, recycled: bool) -> Any:
        if not recycled:
            self._pool.free_held()
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
        if self._pool.managed_bytes > 2 * self._pool.active_bytes + self._spare_bytes:
            self._pool.free_held()  # growing sizes leave blocks that nothing asks for again
        return self._pool.allocate(nbytes)

    def upload(self, array: Array, memory: Any, offset: int = 0) -> None:
        for start, chunk in _chunks(np.ascontiguousarray(array)):
            self._stage ^= 1
            self._transfers[self._stage].wait()
            stage = self._stages[self._stage, : len(chunk)]
            stage[:] = chunk
            transfer = cl.enqueue_copy(self._queue, memory, stage, dst_offset=offset + start, is_blocking=False)
            self._transfers[self._stage] = transfer

    def download(self, array: Array, memory: Any, offset: int = 0) -> Array:
        arriving = []
        for number, (start, chunk) in enumerate(_chunks(array)):
            stage = self._stages[number % 2, : len(chunk)]
            transfer = cl.enqueue_copy(self._queue, stage, memory, src_offset=offset + start, is_blocking=False)
            arriving.append((transfer, stage, chunk))
            if number:
                _receive(*arriving.pop(0))
        for last in arriving:
            _receive(*last)
        return array

    def load(self, binary: bytes) -> Any:
        return cl.Program(self._context, self._context.devices, [binary]).build(["-w"]).all_kernels()[0]

    def launcher(self) -> Launcher:
        return self._launch

    def finish(self) -> None:
        self._queue.finish()

    def _launch(self, words: Array, times: Array | None) -> None:
        if times is None:
            status = enqueue(*self._functions, self._queue.int_ptr, words)
        else:
            self.finish()
            queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            handles = np.zeros(len(times), np.int64)
            status = enqueue(*self._functions, queue.int_ptr, words, handles)
            queue.finish()
            events = [handle and cl.Event.from_int_ptr(handle, retain=False) for handle in handles.tolist()]
            times[:] = [event.profile.end - event.profile.start if event else 0 for event in events]
        if status:
            raise error_of(status, "cannot launch a kernel")


def _chunks(array: Array) -> Iterator[tuple[int, Array]]:
    raw = array.reshape(-1).view(UINT8)
    return ((start, raw[start : start + _CHUNK]) for start in range(0, len(raw), _CHUNK))


def _receive(transfer: Any, stage: Array, chunk: Array) -> None:
    transfer.wait()
    chunk[:] = stage
