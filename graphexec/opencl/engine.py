"""What all models on one device share: its limits, its queue and its compiled kernels."""

import contextlib
import enum
import functools
import os
import pickle
import re
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from graphexec.errors import ArgumentError, DeviceError, OutOfMemoryError
from graphexec.ir.dtypes import Array
from graphexec.opencl.builders import built_elsewhere
from graphexec.opencl.cuda.queue import CudaQueue
from graphexec.opencl.driver import cl, find, name_of, translating_errors
from graphexec.opencl.queue import OpenClQueue, Queue
from graphexec.quotas import allowed_cores

WARP = 32  # threads
_MOST_THREADS = 256  # in a work-group
_SERVER_CAPABILITIES = {(8, 0), (9, 0), (10, 0), (10, 3)}  # A100, H100, B200, B300
_HIDDEN = b"//ptx "  # as in kernels/prelude.cl


class TensorCores(enum.IntEnum):
    """The instructions of a generation of NVIDIA's cards. One that has any has all before them."""

    NONE = 0
    TURING = 1  # `mma.sync` on float16
    AMPERE = 2  # on bfloat16 and TF32 too, and asynchronous copies
    HOPPER = 3  # `wgmma`, which Blackwell lacks


class Source(NamedTuple):
    text: str
    tensor_cores: TensorCores = TensorCores.NONE
    resident: int = 1  # groups that must fit a multiprocessor at once; only NVIDIA's compiler can be told
    cluster: int = 1  # groups that run together, as in kernels/cluster.cl


class Rejected(DeviceError):
    """The driver cannot build a kernel for the tensor cores, so the engine has stepped down to older instructions."""


class Engine:
    """Work runs in the order of one queue. Use it inside `held()`."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.context = cl.Context([device])
        self.is_gpu = bool(device.type & cl.device_type.GPU)
        self.is_nvidia = "cl_nv_device_attribute_query" in device.extensions
        self.tensor_cores = _tensor_cores(device) if self.is_nvidia else TensorCores.NONE
        self.is_for_servers = self.is_nvidia and _capability(device) in _SERVER_CAPABILITIES
        self.has_doubles = "cl_khr_fp64" in device.extensions
        self.units: int = device.max_compute_units
        self.threads = min(_MOST_THREADS, 1 << device.max_work_group_size.bit_length() - 1)
        self.most_bytes: int = device.max_mem_alloc_size  # of one allocation
        self.local_bytes: int = device.local_mem_size
        self.most_arguments: int = device.max_parameter_size // 8
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self._kernels: dict[Source, Any] = {}
        self._ptx: dict[Source, bytes] = {}
        self._lock = threading.RLock()
        self._process = os.getpid()
        self.queue = self._open_queue()
        with self.held():
            self.fault = self.holding(np.zeros(3, np.int64))  # what kernels/indices.cl reports

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError('OpenCL does not survive a fork: start processes with the "spawn" method')
        with self._lock, self.queue.current(), translating_errors():
            yield

    def allocate(self, nbytes: int, recycled: bool = False) -> Any:
        """`recycled` is for memory that each run asks for again, since drivers allocate slowly."""
        if nbytes > self.most_bytes:
            limit = f"{self.most_bytes / 2**30:.3g} GiB"
            raise OutOfMemoryError(f"cannot allocate {nbytes / 2**30:.3g} GiB: the OpenCL device's limit is {limit}")
        return self.queue.allocate(nbytes or 1, recycled)

    def holding(self, array: Array) -> Any:
        memory = self.allocate(array.nbytes)
        self.queue.upload(array, memory)
        return memory

    @property
    def has_clusters(self) -> bool:
        """Those of kernels/cluster.cl, which OpenCL cannot launch."""
        return self.queue.overlaps and self.tensor_cores == TensorCores.HOPPER

    @property
    def signature(self) -> tuple[object, ...]:
        """What plans and binaries depend on."""
        device = self.device
        driver = device.platform.name, device.platform.version, device.driver_version, type(self.queue).__name__
        return device.name, driver, self.units, self.threads, self.local_bytes, int(self.tensor_cores)

    def kernels(self, sources: Iterable[Source]) -> dict[Source, Any]:
        """All kernels so far, these among them."""
        if missing := list(set(sources) - self._kernels.keys()):
            if self.is_nvidia:
                self._ptx |= built_elsewhere(name_of(self.device), self.device.global_mem_size, missing)
            with _quietly(), ThreadPoolExecutor(allowed_cores()) as builders:
                self._kernels.update(zip(missing, builders.map(self._build_or_step_down, missing), strict=True))
        return self._kernels

    def binary(self, source: Source) -> bytes:
        with _quietly():
            return self._ptx_of(source) if self.is_nvidia else bytes(self._compiled(source).binaries[0])

    def adopt(self, binaries: Mapping[Source, bytes]) -> None:
        """Take kernels from what `binary` gave, perhaps in another process."""
        with _quietly():
            self._kernels |= {key: self.queue.load(binaries[key]) for key in binaries.keys() - self._kernels.keys()}

    def _open_queue(self) -> Queue:
        if self.is_nvidia and os.environ.get("GRAPHEXEC_CUDA_GRAPHS") != "0":
            with contextlib.suppress(DeviceError):  # a container may hold only the OpenCL side of the driver
                return CudaQueue(self.device)
        return OpenClQueue(self.context)

    def _build_or_step_down(self, source: Source) -> Any:
        try:
            with translating_errors():
                if self.is_nvidia:
                    return self.queue.load(self._ptx_of(source))
                return self._compiled(source).all_kernels()[0]
        except DeviceError as error:
            if not source.tensor_cores:
                raise
            self.tensor_cores = min(self.tensor_cores, TensorCores(source.tensor_cores - 1))
            raise Rejected(f"the driver rejects a kernel for {source.tensor_cores.name.title()}: {error}") from None

    def _compiled(self, source: Source) -> Any:
        return cl.Program(self.context, source.text).build(self._options)

    def _ptx_of(self, source: Source) -> bytes:
        if source not in self._ptx:
            self._ptx[source] = _patched(bytes(self._compiled(source).binaries[0]), source)
        return self._ptx[source]


def _quietly() -> contextlib.AbstractContextManager[object]:
    """pyopencl warns of any line in a build's log."""
    return warnings.catch_warnings(action="ignore", category=cl.CompilerWarning)


def _patched(ptx: bytes, source: Source) -> bytes:
    """With the instructions that NVIDIA's driver refuses in OpenCL source, which leave its compiler as comments."""
    ptx = ptx.replace(_HIDDEN, b"")
    if not source.tensor_cores and source.resident == 1:
        return ptx
    if source.tensor_cores == TensorCores.HOPPER:
        ptx = re.sub(rb"\.target sm_90\b", b".target sm_90a", ptx)
    body = ptx.index(b"\n{", ptx.index(b".entry"))
    cluster = b"\n.explicitcluster\n.reqnctapercluster %d, 1, 1" % source.cluster if source.cluster > 1 else b""
    return ptx[:body] + b"\n.minnctapersm %d" % source.resident + cluster + ptx[body:]


def _capability(device: Any) -> tuple[int, int]:
    return device.compute_capability_major_nv, device.compute_capability_minor_nv


def _tensor_cores(device: Any) -> TensorCores:
    capability = _capability(device)
    own = TensorCores((capability >= (7, 5)) + (capability >= (8, 0)) + (capability == (9, 0)))
    newest = os.environ.get("GRAPHEXEC_TENSOR_CORES") or own.name
    if newest.upper() not in TensorCores.__members__:
        choices = ", ".join(each.name.lower() for each in TensorCores)
        raise ArgumentError(f"GRAPHEXEC_TENSOR_CORES is {newest!r}; expected one of {choices}")
    return min(own, TensorCores[newest.upper()])


_engine_of = functools.cache(Engine)
_opening = threading.Lock()


def engine_named(name: str) -> Engine:
    with _opening, translating_errors():
        return _engine_of(find(name))


def serve_builds() -> None:
    """The other end of builders.py. Loading a kernel leaves its machine code in the driver's cache for the parent."""
    name, sources = pickle.load(sys.stdin.buffer)
    engine = engine_named(name)
    built = [engine.binary(source) for source in sources]
    for ptx in built:
        engine.queue.load(ptx)
    pickle.dump(built, sys.stdout.buffer)
