"""All that differs between operating systems, in Python. _kernels/simd/include/system.h is its twin for the kernels.

It imports nothing of graphexec's, since diagnostics/worker.py runs it without the package.
"""

import contextlib
import ctypes
import mmap
import os
import signal
import stat
import struct
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

# Whether st_ctime moves with every change to a file. On Windows it is the time of creation.
TRACKS_CHANGES = sys.platform != "win32"


def advise(mapping: mmap.mmap, advice: str) -> None:
    """A hint such as "MADV_HUGEPAGE", if the system takes it."""
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(getattr(mmap, advice))


def private_file_mappings() -> list[range]:
    """The addresses at which files are mapped copy-on-write. Only Linux tells."""
    rows = map(bytes.split, Path("/proc/self/maps").read_bytes().splitlines()) if sys.platform == "linux" else ()
    spans = (span for span, access, _, _, inode, *_ in rows if access.endswith(b"p") and inode != b"0")
    return [range(*(int(end, 16) for end in span.split(b"-"))) for span in spans]


if sys.platform == "win32":
    _kernel32 = ctypes.WinDLL("kernel32")
    _THIS_PROCESS = ctypes.c_void_p(-1)
    _PROCESSOR_GROUPING = struct.Struct("QI20x")  # SYSTEM_LOGICAL_PROCESSOR_INFORMATION: a mask, and its kind
    _CORE = 0  # a kind
    _seeking = threading.Lock()

    def _filled(function: Any, layout: str, *arguments: Any) -> tuple[int, ...]:
        """The struct that a function fills, whose first field is its own size."""
        size = struct.calcsize(layout)
        buffer = ctypes.create_string_buffer(struct.pack("I", size), size)
        function(*arguments, buffer, size)
        return struct.unpack(layout, buffer.raw)

    def allowed_cpus() -> Collection[int]:
        """One for each core, since there is no /sys to tell which are siblings."""
        allowed, present, size = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint32()
        _kernel32.GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(allowed), ctypes.byref(present))
        _kernel32.GetLogicalProcessorInformation(None, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        _kernel32.GetLogicalProcessorInformation(buffer, ctypes.byref(size))
        cores = [mask for mask, kind in _PROCESSOR_GROUPING.iter_unpack(buffer.raw) if kind == _CORE]
        return [mask for mask in cores if mask & allowed.value] or cores

    def installed_memory() -> int:
        return _filled(_kernel32.GlobalMemoryStatusEx, "2I7Q")[2]

    def peak_memory() -> int:
        return _filled(_kernel32.K32GetProcessMemoryInfo, "2I8Q", _THIS_PROCESS)[2]

    def register_at_fork(**hooks: Callable[[], object]) -> None:
        """Windows does not fork."""

    def become(command: Sequence[str], environment: Mapping[str, str]) -> int:
        import shutil
        import subprocess

        signal.signal(signal.SIGINT, lambda number, frame: None)  # the console sends Ctrl-C to the command too
        return subprocess.call([shutil.which(command[0]) or command[0], *command[1:]], env=environment)

    def linked_library(extension: str, name: str) -> ctypes.CDLL:
        return ctypes.CDLL(name)

    def read_at(file: BinaryIO, buffer: memoryview, offset: int) -> int:
        with _seeking:
            file.seek(offset)
            return file.readinto(buffer)

    def open_plain_file(path: str | Path, flags: int) -> int:
        return os.open(path, flags)

    def set_times(file: BinaryIO, accessed: float, modified: float) -> None:
        os.utime(file.name, (accessed, modified))

    def is_private(path: Path, status: os.stat_result) -> bool:
        """Python cannot read access lists. Those under a user's profile admit no other user."""
        return path.resolve().is_relative_to(Path.home().resolve())

    HOW_TO_MAKE_PRIVATE = "choose a folder under your profile, such as one in %LOCALAPPDATA%"

else:
    register_at_fork = os.register_at_fork

    def allowed_cpus() -> Collection[int]:
        return os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)

    def installed_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def peak_memory() -> int:
        """The most bytes that this process has had resident."""
        if sys.platform == "linux":  # whose ru_maxrss starts from the parent's
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def become(command: Sequence[str], environment: Mapping[str, str]) -> int:
        """The command takes this process's place, so signals, the terminal and the exit code need no passing on."""
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], list(command), environment)

    def linked_library(extension: str, name: str) -> ctypes.CDLL:
        """The very library that an extension module has loaded. Only Windows needs its name."""
        return ctypes.CDLL(extension)

    def read_at(file: BinaryIO, buffer: memoryview, offset: int) -> int:
        """Fills the start of the buffer, and says how much. Threads may share the file."""
        return os.preadv(file.fileno(), [buffer], offset)

    def open_plain_file(path: str | Path, flags: int) -> int:
        """An opener for `open` that follows no link, waits for no pipe, and creates files for their owner alone."""
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)

    def set_times(file: BinaryIO, accessed: float, modified: float) -> None:
        os.utime(file.fileno(), (accessed, modified))

    def is_private(path: Path, status: os.stat_result) -> bool:
        """Whether no other user can write to it."""
        return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)

    HOW_TO_MAKE_PRIVATE = "choose another folder, or `chmod go-w` it"
