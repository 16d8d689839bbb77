"""The folder of the cache. Each file appears whole or not at all, and may be deleted at any time."""

import contextlib
import hashlib
import json
import math
import os
import re
import shutil
import stat
import time
from pathlib import Path

from graphexec import system
from graphexec.disk_cache import archive
from graphexec.disk_cache.archive import Archive, Arrays
from graphexec.errors import ArgumentError

Cache = str | os.PathLike[str] | None

_OWN_FILE = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{32})*\.(digest|locations|model|plan|weights|partial)")
_USUAL_LIMIT = "16"  # GiB
_ABANDONED_SECONDS = 600  # for which a file that is being written has not grown
_BLOCK = 4096  # bytes that even a tiny file takes


def key_of(*parts: object) -> str:
    """A name for what these decide. Their `repr`s must be the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def chosen_folder(cache: Cache) -> "Folder | None":
    """The caller's choice, else GRAPHEXEC_CACHE, else none."""
    choice = os.environ.get("GRAPHEXEC_CACHE") if cache is None else cache
    if choice is None or choice == "":
        return None
    if not isinstance(choice, str | os.PathLike) or "\0" in os.fspath(choice):
        raise ArgumentError(f"cache is {choice!r}; expected the path of a folder")
    return Folder(Path(os.path.expanduser(choice)).absolute())


class Folder:
    """Reading and writing never fail: a file is then merely absent."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._limit = _limit()
        with contextlib.suppress(OSError):
            self._make()

    def names(self, prefix: str, suffix: str) -> list[str]:
        try:
            names = os.listdir(self.path)
        except OSError:
            return []
        return sorted(name for name in names if name.startswith(prefix) and name.endswith(suffix))

    def read(self, name: str) -> Archive | None:
        try:
            with open(path := self.path / name, "rb", 0, opener=system.open_plain_file) as file:
                found = archive.read(file) if system.is_private(path, os.fstat(file.fileno())) else None
        except (OSError, ValueError):
            return None
        if found is None:
            return None
        own_name, _, text = found.text.partition(b"\n")
        return found._replace(text=text) if own_name == name.encode() else None

    def write(self, name: str, text: bytes, arrays: Arrays | None = None, replaces: bool = True) -> None:
        """Unless it `replaces`, a file that another process wrote meanwhile stays, so that the two share it."""
        arrays = arrays or Arrays()
        partial = self.path / f"{os.urandom(16).hex()}.partial"
        try:
            self._make()
            if self._make_room(arrays.nbytes + len(text) + _BLOCK):
                with open(partial, "xb", opener=system.open_plain_file) as file:
                    archive.write(file, arrays, name.encode() + b"\n" + text)
                if replaces or not self.read(name):
                    partial.replace(self.path / name)
                self._make_room(0)  # others may have been writing too
        except (OSError, ArgumentError):
            pass
        finally:
            self.remove(partial.name)

    def note(self, name: str, texts: list[str]) -> None:
        self.write(name, json.dumps(texts).encode())

    def noted(self, name: str) -> list[str] | None:
        found = self.read(name)
        return None if found is None else list(json.loads(found.text))

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.path / name).unlink()

    def _make(self) -> None:
        """A plan holds addresses in the making, so whoever can write one can run code in this process."""
        with contextlib.suppress(FileExistsError):
            self.path.mkdir(0o700, parents=True)
        status = self.path.stat()
        if not stat.S_ISDIR(status.st_mode):
            raise ArgumentError(f"the cache {str(self.path)!r} is not a folder")
        if not system.is_private(self.path, status):
            raise ArgumentError(f"other users can write to the cache {str(self.path)!r}; {system.HOW_TO_MAKE_PRIVATE}")

    def _make_room(self, nbytes: int) -> bool:
        """Evict the files that were used longest ago. Those that are not the cache's own are left alone."""
        if nbytes > self._limit:
            return False
        files = []
        for name in filter(_OWN_FILE.fullmatch, os.listdir(self.path)):
            with contextlib.suppress(FileNotFoundError):
                status = (self.path / name).lstat()
                if not name.endswith(".partial"):
                    files.append((status.st_atime_ns, max(status.st_size, _BLOCK), name))
                elif time.time() - status.st_ctime > _ABANDONED_SECONDS:
                    self.remove(name)
                else:
                    files.append((status.st_ctime_ns, max(status.st_size, _BLOCK), name))
        taken = nbytes
        for _, size, name in sorted(files, reverse=True):
            taken += size
            if taken > self._limit:
                self.remove(name)
        return nbytes <= shutil.disk_usage(self.path).free  # filling the disk would hurt other programs


def _limit() -> float:
    choice = os.environ.get("GRAPHEXEC_CACHE_GIB") or _USUAL_LIMIT
    with contextlib.suppress(ValueError):
        if 0 <= float(choice) < math.inf:
            return float(choice) * 2**30
    raise ArgumentError(f"GRAPHEXEC_CACHE_GIB is {choice!r}; expected a number")
