"""What the machine, and the container if there is one, allow this process."""

import functools
from collections.abc import Iterator
from pathlib import Path

from graphexec import system


def allowed_cores(root: Path = Path("/")) -> int:
    """Within the affinity mask and the CPU quota. A core's hardware threads share its vector units, so count once."""
    allowed = system.allowed_cpus()
    cpus = root / "sys/devices/system/cpu"
    counts = [len({_read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed})]
    for group in _control_groups(root, "cpu"):
        limit = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        if limit[:1].isdecimal():
            quota, period = map(int, limit.split())
            counts.append(max(quota // period, 1))
    return min(counts)


@functools.cache
def allowed_memory(root: Path = Path("/")) -> int:
    """In bytes. Linux grants a request for more, and kills the process when it touches the pages."""
    groups = _control_groups(root, "memory")
    limits = [_read(group / "memory.max") or _read(group / "memory.limit_in_bytes") for group in groups]
    return min([system.installed_memory(), *(int(limit) for limit in limits if limit[:1].isdecimal())])


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of each above it, in cgroup v2 and v1."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for top, folder in _mounts(root, controllers, controller):
                for level in (Path(group), *Path(group).parents):
                    if level.is_relative_to(top):
                        yield root / folder.lstrip("/") / level.relative_to(top)


def _mounts(root: Path, controllers: str, controller: str) -> Iterator[tuple[str, str]]:
    """The group at the top of each mount of a hierarchy, and its folder. First those that are usual."""
    yield "/", f"/sys/fs/cgroup/{controllers}"
    if controllers:
        yield "/", f"/sys/fs/cgroup/{controller}"  # a link, where the folder lists its controllers in another order
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        type_ = filesystem.partition(" ")[0]
        options = filesystem.rpartition(" ")[2]
        if (type_ == "cgroup" and controller in options.split(",")) if controllers else type_ == "cgroup2":
            top, folder = mount.split(" ")[3:5]
            yield top, folder


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:  # not Linux, or a sandbox without /sys
        return ""
