"""Calls into libcuda, which comes with NVIDIA's driver. Every argument is a pointer or a whole number."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

from graphexec.errors import DeviceError, OutOfMemoryError

_OUT_OF_MEMORY = 2


@functools.cache
def _function(name: str, arity: int) -> Any:
    try:
        function = ctypes.CDLL("libcuda.so.1")[name]
    except (OSError, AttributeError) as missing:
        raise DeviceError(str(missing)) from None
    function.argtypes = [ctypes.c_void_p] * arity
    return function


def call(name: str, *arguments: Any) -> None:
    if status := _function(name, len(arguments))(*arguments):
        text = ctypes.c_char_p(b"an unknown error")
        _function("cuGetErrorName", 2)(status, ctypes.byref(text))
        message = f"{name} gave {(text.value or b'').decode()}"
        if status == _OUT_OF_MEMORY:
            raise OutOfMemoryError(f"the device is out of memory: {message}")
        raise DeviceError(f"NVIDIA's driver failed: {message}")


def result_of(name: str, *arguments: Any) -> int:
    """What the function writes through its first parameter."""
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


class Context:
    """A card's primary context, which other libraries in the process share."""

    def __init__(self, uuid: bytes) -> None:
        call("cuInit", 0)
        cards = [result_of("cuDeviceGet", ordinal) for ordinal in range(result_of("cuDeviceGetCount"))]
        by_uuid = {_uuid_of(card): card for card in cards}
        if uuid not in by_uuid:
            raise DeviceError("CUDA does not see the device")
        self._handle = result_of("cuDevicePrimaryCtxRetain", by_uuid[uuid])
        self._process = os.getpid()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent_v2", self._handle)
        try:
            yield
        finally:
            call("cuCtxPopCurrent_v2", None)

    def release(self, function: str, handle: int) -> None:
        """For finalisers, which may run in any thread, in a forked child, or after the device has failed."""
        if os.getpid() == self._process:
            with contextlib.suppress(DeviceError), self.current():
                call(function, handle)


def _uuid_of(card: int) -> bytes:
    uuid = ctypes.create_string_buffer(16)
    call("cuDeviceGetUuid_v2", uuid, card)
    return uuid.raw
