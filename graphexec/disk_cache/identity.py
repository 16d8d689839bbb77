"""What tells one entry of the cache from another: the contents of files, and the code that made the entry."""

import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphexec.disk_cache.folder import Folder, key_of
from graphexec.system import TRACKS_CHANGES

_SETTLING_NS = 2 * 10**9  # a file that changed more recently could change again, and keep its times
_IRRELEVANT = ("CACHE", "CACHE_GIB", "NUM_THREADS", "ONNXRUNTIME", "VERBOSE", "ZOO")  # variables


def digest(contents: bytes | memoryview) -> str:
    return hashlib.sha256(contents).hexdigest()[:32]


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """Where the system TRACKS_CHANGES, no change to a file leaves this as it was: no program can set the last."""
    changed = status.st_ctime_ns if TRACKS_CHANGES else 0
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed


def file_digest(folder: Folder, path: Path) -> tuple[str, tuple[int, ...]]:
    """The digest of a file's contents, which is noted so that they are read only once; and the stamp that it had."""
    with path.open("rb") as file:
        now = time.time_ns()
        status = os.fstat(file.fileno())
        name = f"{key_of(stamp(status))}.digest"
        if noted := folder.noted(name):
            return noted[0], stamp(status)
        found = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        is_settled = stamp(os.fstat(file.fileno())) == stamp(status) and now - status.st_ctime_ns > _SETTLING_NS
        if is_settled and TRACKS_CHANGES:
            folder.note(name, [found])
    return found, stamp(status)


def software() -> str:
    """This installation, and the variables that steer it."""
    irrelevant = {f"GRAPHEXEC_{name}" for name in _IRRELEVANT}
    steering = sorted(name for name in os.environ if name.startswith("GRAPHEXEC_") and name not in irrelevant)
    version = sys.modules["graphexec"].__version__
    return key_of(version, np.__version__, _installed_files(), [(name, os.environ[name]) for name in steering])


@functools.cache
def _installed_files() -> str:
    """Two builds may differ and yet share a version number."""

    def files(folder: str) -> Iterator[tuple[str, int, int]]:
        for entry in os.scandir(folder):
            if entry.name.endswith((".py", ".so", ".pyd", ".cl")):
                status = entry.stat()
                yield entry.name, status.st_size, int(status.st_mtime)  # the layers of a container keep whole seconds
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from files(entry.path)

    return key_of(sorted(files(str(Path(__file__).parents[1]))))
