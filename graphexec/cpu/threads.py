"""How many threads to use when the caller does not say."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from graphexec.errors import ArgumentError

MOST_THREADS = 256  # the pool's size


def thread_count(requested: int | None) -> int:
    """The caller's choice, else GRAPHEXEC_NUM_THREADS, else the least of the physical cores allowed and the CPU quota."""
    choice = os.environ.get("GRAPHEXEC_NUM_THREADS") if requested is None else requested
    if choice is None or choice == "":
        return min(_allowed_cores(), *_quotas(), MOST_THREADS)
    if not str(choice).isdecimal() or not 1 <= int(choice) <= MOST_THREADS:
        name = "GRAPHEXEC_NUM_THREADS" if requested is None else "threads"
        raise ArgumentError(f"{name} is {choice!r}; expected a whole number from 1 to {MOST_THREADS}")
    return int(choice)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # not Linux, or a sandbox without /sys
        return ""


def _allowed_cores(cpus: Path = Path("/sys/devices/system/cpu")) -> int:
    """Two hardware threads of one core share its vector units, so they count once."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return len({_read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed})


def _quotas(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Iterator[int]:
    """The CPUs granted by this process's control group and by each above it, in cgroup v2 and v1."""
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            for level in (Path(group), *Path(group).parents):
                folder = root / controllers / level.relative_to("/")
                limit = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(
                    folder / "cpu.cfs_period_us"
                )
                if limit[:1].isdecimal():
                    quota, period = map(int, limit.split())
                    yield max(math.floor(quota / period), 1)
