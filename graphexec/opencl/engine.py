"""What all models on one device share: its queue, its memory and its compiled kernels."""

import contextlib
import ctypes
import functools
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from graphexec._kernels.runtime.opencl_enqueue import enqueue
from graphexec.errors import DeviceError, OutOfMemoryError
from graphexec.ir.dtypes import UINT8, Array
from graphexec.opencl.driver import cl, error_of, find, translating_errors

_CHUNK = 2 << 20  # bytes; the host copies one chunk while the bus carries another
_ONLY_ON_SM_90A = b"//sm_90a "


class Source(NamedTuple):
    text: str
    resident: int = 0  # for a kernel with `wgmma`: the groups that must fit a multiprocessor at once


class Engine:
    """Work runs in the order of one queue. Use it inside `held()`."""

    def __init__(self, device: Any) -> None:
        self.device, self.context = device, cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.is_gpu = bool(device.type & cl.device_type.GPU)
        self.is_nvidia = "cl_nv_device_attribute_query" in device.extensions
        self.is_hopper = self.is_nvidia and device.compute_capability_major_nv == 9
        self.has_doubles = "cl_khr_fp64" in device.extensions
        self.units: int = device.max_compute_units
        self.most_arguments: int = device.max_parameter_size // 8
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self._kernels: dict[Source, Any] = {}
        self._pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queue))
        self._lock, self._process = threading.RLock(), os.getpid()
        library = ctypes.CDLL(cl._cl.__file__)  # finds the very loader that pyopencl uses
        functions = (library.clSetKernelArg, library.clEnqueueNDRangeKernel)
        self._functions = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        self._pinned = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, 2 * _CHUNK)
        both_ways: Any = cl.map_flags.READ | cl.map_flags.WRITE
        self._stages = cl.enqueue_map_buffer(self.queue, self._pinned, both_ways, 0, (2, _CHUNK), UINT8)[0]
        self._transfers = [cl.enqueue_marker(self.queue)] * 2
        self._stage = 0
        self.fault = self.allocate(24)  # what kernels/indices.cl reports
        self.upload(np.zeros(3, np.int64), self.fault)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError('OpenCL does not survive a fork: start processes with the "spawn" method')
        with self._lock, translating_errors():
            yield

    def allocate(self, nbytes: int, recycled: bool = False) -> Any:
        """`recycled` is for memory that each run asks for again, since drivers allocate slowly."""
        if nbytes > self.device.max_mem_alloc_size:
            limit = f"{self.device.max_mem_alloc_size / 2**30:.3g} GiB"
            raise OutOfMemoryError(f"cannot allocate {nbytes / 2**30:.3g} GiB: the OpenCL device's limit is {limit}")
        if not recycled:
            self._pool.free_held()
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes or 1)
        if self._pool.managed_bytes > 2 * self._pool.active_bytes + self.device.global_mem_size // 16:
            self._pool.free_held()  # growing sizes leave blocks that nothing asks for again
        return self._pool.allocate(nbytes or 1)

    def upload(self, array: Array, memory: Any, offset: int = 0) -> None:
        """`array` is free to change as soon as this returns."""
        for start, chunk in _chunks(np.ascontiguousarray(array)):
            self._stage ^= 1
            self._transfers[self._stage].wait()
            stage = self._stages[self._stage, : len(chunk)]
            stage[:] = chunk
            transfer = cl.enqueue_copy(self.queue, memory, stage, dst_offset=offset + start, is_blocking=False)
            self._transfers[self._stage] = transfer

    def download(self, array: Array, memory: Any, offset: int = 0) -> Array:
        """Fill the C-contiguous `array`."""
        arriving = []
        for number, (start, chunk) in enumerate(_chunks(array)):
            stage = self._stages[number % 2, : len(chunk)]
            transfer = cl.enqueue_copy(self.queue, stage, memory, src_offset=offset + start, is_blocking=False)
            arriving.append((transfer, stage, chunk))
            if number:
                _receive(*arriving.pop(0))
        for last in arriving:
            _receive(*last)
        return array

    def kernels(self, sources: Iterable[Source]) -> dict[Source, Any]:
        """All kernels so far, these among them."""
        missing = list(set(sources) - self._kernels.keys())
        quietly = warnings.catch_warnings(action="ignore", category=cl.CompilerWarning)  # for any line in a build's log
        with quietly, ThreadPoolExecutor(os.cpu_count()) as builders:
            self._kernels.update(zip(missing, builders.map(self._build, missing), strict=True))
        return self._kernels

    def launch(self, words: Array, times: Array | None = None) -> None:
        """Enqueue a table of launches. With `times`, wait for them, and note each one's nanoseconds."""
        if times is None:
            status = enqueue(*self._functions, self.queue.int_ptr, words)
        else:
            self.queue.finish()
            queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            handles = np.zeros(len(times), np.int64)
            status = enqueue(*self._functions, queue.int_ptr, words, handles)
            queue.finish()
            events = [handle and cl.Event.from_int_ptr(handle, retain=False) for handle in handles.tolist()]
            times[:] = [event.profile.end - event.profile.start if event else 0 for event in events]
        if status:
            raise error_of(status, "cannot launch a kernel")

    def _build(self, source: Source) -> Any:
        program = cl.Program(self.context, source.text).build(self._options)
        if source.resident:
            # The driver refuses `wgmma` in source, so it arrives here in comments.
            ptx = program.binaries[0].replace(b".target sm_90", b".target sm_90a").replace(_ONLY_ON_SM_90A, b"")
            body = ptx.index(b"\n{", ptx.index(b".entry"))
            ptx = ptx[:body] + b"\n.minnctapersm %d" % source.resident + ptx[body:]
            program = cl.Program(self.context, [self.device], [ptx]).build(self._options)
        return program.all_kernels()[0]


def _chunks(array: Array) -> Iterator[tuple[int, Array]]:
    raw = array.reshape(-1).view(UINT8)
    return ((start, raw[start : start + _CHUNK]) for start in range(0, len(raw), _CHUNK))


def _receive(transfer: Any, stage: Array, chunk: Array) -> None:
    transfer.wait()
    chunk[:] = stage


_engine_of = functools.cache(Engine)
_opening = threading.Lock()


def engine_named(name: str) -> Engine:
    with _opening, translating_errors():
        return _engine_of(find(name))
