"""pyopencl, the devices that it finds, and its errors as graphexec's."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from graphexec.errors import DeviceError, Error, OutOfMemoryError
from graphexec.system import linked_library

try:
    import pyopencl as cl
    import pyopencl.tools
except ImportError as missing:
    raise DeviceError(f"OpenCL needs pyopencl ({missing}): pip install pyopencl") from None

__all__ = ["LOADER", "cl", "devices", "error_of", "find", "name_of", "translating_errors", "uuid_of"]

LOADER = linked_library(cl._cl.__file__, "OpenCL.dll")
_DEVICE_UUID_KHR = 0x106A
_NAMES = {code: name for name, code in vars(cl.status_code).items() if name.isupper()}
_FULL = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


def error_of(status: int, message: str) -> Error:
    if status in _FULL:
        return OutOfMemoryError(f"the OpenCL device is out of memory: {message}")
    return DeviceError(f"OpenCL failed with {_NAMES.get(status, status)}: {message}")


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise error_of(error.code, str(error)) from None


@functools.cache
def _ranked() -> list[Any]:
    """GPUs first, and the larger before the smaller."""
    found = []
    with contextlib.suppress(cl.LogicError):  # how the loader says that there is no driver
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    if not found:
        raise DeviceError("there is no OpenCL device: install the GPU's driver, or PoCL to run OpenCL on the CPU")
    return sorted(found, key=lambda device: (not device.type & cl.device_type.GPU, -device.max_compute_units))


def devices() -> dict[str, str]:
    """A description of each device, by the name that selects it. "opencl" selects the first."""
    return {
        f"opencl:{index}": f"{device.name.strip()}, {device.global_mem_size / 2**30:.1f} GiB, {device.platform.name}"
        for index, device in enumerate(_ranked())
    }


def uuid_of(device: Any) -> bytes:
    """Zeros if the driver does not tell."""
    uuid = ctypes.create_string_buffer(16)
    LOADER.clGetDeviceInfo(ctypes.c_void_p(device.int_ptr), _DEVICE_UUID_KHR, ctypes.c_size_t(len(uuid)), uuid, None)
    return uuid.raw


def name_of(device: Any) -> str:
    return f"opencl:{_ranked().index(device)}"


def find(name: str) -> Any:
    known = dict(zip(devices(), _ranked(), strict=True)) | {"opencl": _ranked()[0]}
    if name not in known:
        choices = ", ".join(f'"{choice}" is {known[choice].name.strip()}' for choice in devices())
        raise DeviceError(f"there is no device {name!r}: {choices}")
    return known[name]
