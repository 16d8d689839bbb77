"""A CUDA stream as a `Queue`. Its kernels are still OpenCL's, as the PTX that the driver's compiler makes of them."""

import ctypes
import re
from typing import Any, NamedTuple

import numpy as np

from graphexec.errors import DeviceError
from graphexec.ir.dtypes import Array
from graphexec.opencl.cuda.graph import Replay
from graphexec.opencl.cuda.library import Context, call, result_of
from graphexec.opencl.cuda.memory import Pool
from graphexec.opencl.driver import uuid_of
from graphexec.opencl.queue import Launcher

_NON_BLOCKING = 1  # a stream that does not wait for other libraries' work
_FIRST_WITH_OVERLAP = 12030  # the version of CUDA, on compute capability 9 or more
_ERROR_LOG, _ERROR_LOG_BYTES = 5, 6  # CUjit_option


class Kernel(NamedTuple):
    int_ptr: int


class CudaQueue:
    def __init__(self, device: Any) -> None:
        self._context = Context(uuid_of(device))
        self.current = self._context.current
        with self.current():
            self._stream = result_of("cuStreamCreate", _NON_BLOCKING)
        self._pool = Pool(self._context, device.global_mem_size // 16)
        is_recent = result_of("cuDriverGetVersion") >= _FIRST_WITH_OVERLAP
        self.overlaps: bool = is_recent and device.compute_capability_major_nv >= 9

    def allocate(self, nbytes: int, recycled: bool) -> Any:
        return self._pool.lend(nbytes) if recycled else self._pool.new(nbytes)

    def upload(self, array: Array, memory: Any, offset: int = 0) -> None:
        dense = np.ascontiguousarray(array)
        call("cuMemcpyHtoDAsync_v2", memory.int_ptr + offset, dense.ctypes.data, dense.nbytes, self._stream)
        self.finish()

    def download(self, array: Array, memory: Any, offset: int = 0) -> Array:
        call("cuMemcpyDtoHAsync_v2", array.ctypes.data, memory.int_ptr + offset, array.nbytes, self._stream)
        self.finish()
        return array

    def load(self, binary: bytes) -> Kernel:
        ptx = re.sub(rb"%envreg[0-5]\b", b"0", binary)  # where OpenCL keeps a launch's offsets
        log = ctypes.create_string_buffer(4096)
        options = (ctypes.c_int * 2)(_ERROR_LOG, _ERROR_LOG_BYTES)
        values = (ctypes.c_void_p * 2)(ctypes.addressof(log), len(log))
        with self.current():
            try:
                module = result_of("cuModuleLoadDataEx", ptx, len(options), options, values)
            except DeviceError as error:
                raise DeviceError(f"{error}\n{log.value.decode(errors='replace')}") from None
            return Kernel(result_of("cuModuleGetFunction", module, re.findall(rb"\.entry (\w+)", ptx)[0]))

    def launcher(self) -> Launcher:
        return Replay(self._context, self._stream, self.overlaps)

    def finish(self) -> None:
        call("cuStreamSynchronize", self._stream)
