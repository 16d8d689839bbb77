"""One file of the cache: arrays, then a text, then a trailer that tells whether the file is whole."""

import contextlib
import mmap
import os
import struct
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from graphexec import system
from graphexec._kernels.runtime.memory import Block
from graphexec.ir.dtypes import UINT8, Array

_ALIGNMENT = 64  # a cache line
_HUGE_PAGE = 2 << 20
# The lengths of the arrays and of the text, the time of modification that the writer set, and the CRC of both.
_TRAILER = struct.Struct("<QQQI")


class Archive(NamedTuple):
    memory: Array  # bytes
    text: bytes


class Arrays:
    """Those of a file that is yet to be written."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self.nbytes = 0

    def add(self, array: Array) -> int:
        """Returns its offset."""
        offset = self.nbytes
        padding = -array.nbytes % _ALIGNMENT
        self.parts += [bytes_of(array), np.zeros(padding, UINT8)]
        self.nbytes += array.nbytes + padding
        return offset


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(UINT8)


def write(file: BinaryIO, arrays: Arrays, text: bytes) -> None:
    crc = 0
    for page in _huge_pages([*arrays.parts, np.frombuffer(text, UINT8)]):
        crc = zlib.crc32(page, crc)
        file.write(page)
    seal = int(time.time()) // 2 * 2 - 2  # in the past, and even, since some file systems keep no finer times
    file.write(_TRAILER.pack(arrays.nbytes, len(text), seal, crc))
    file.flush()
    system.set_times(file, time.time(), seal)
    if arrays.nbytes >= _HUGE_PAGE:  # `read` checks a smaller file in full
        os.fsync(file.fileno())


def read(file: BinaryIO) -> Archive | None:
    """None if it is damaged. A large file is checked in full only if something has written to it since it was made."""
    status = os.fstat(file.fileno())
    if (length := status.st_size - _TRAILER.size) <= 0:
        return None
    trailer = bytearray(_TRAILER.size)
    system.read_at(file, memoryview(trailer), length)
    nbytes, text_length, seal, crc = _TRAILER.unpack(trailer)
    if nbytes + text_length != length:
        return None
    is_large = nbytes >= _HUGE_PAGE
    memory = _mapped(file, length) if is_large else _copied(file, length)
    if not (is_large and status.st_mtime == seal) and zlib.crc32(memory.data) != crc:
        return None
    with contextlib.suppress(OSError, OverflowError):  # the time of access tells which files to evict
        system.set_times(file, time.time(), seal)
    return Archive(memory, memory[nbytes:].tobytes())


def release(memory: Array) -> None:
    """Stop counting a mapped file's pages as this process's, until they are read again."""
    if isinstance(memory.base, mmap.mmap):
        system.advise(memory.base, "MADV_DONTNEED")


def _huge_pages(parts: Iterable[Array]) -> Iterator[memoryview]:
    """Linux keeps a file in huge pages, and later maps it in them, only if it is written a whole one at a time."""
    page = np.empty(_HUGE_PAGE, UINT8)
    filled = 0
    for part in parts:
        while count := min(len(part), _HUGE_PAGE - filled):
            page[filled : filled + count], part = part[:count], part[count:]
            filled = (filled + count) % _HUGE_PAGE
            if not filled:
                yield page.data
    yield page[:filled].data


def _mapped(file: BinaryIO, length: int) -> Array:
    mapping = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ)
    system.advise(mapping, "MADV_HUGEPAGE")  # for what must come from the disk again
    return np.ndarray(length, UINT8, mapping)


def _copied(file: BinaryIO, length: int) -> Array:
    memory: Array = np.ndarray(length, UINT8, Block(length))
    system.read_at(file, memory.data, 0)
    memory.flags.writeable = False  # as a mapped file is
    return memory
