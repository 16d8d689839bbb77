"""What this machine offers."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

from graphexec._kernels import RUNNABLE, TIER
from graphexec.cpu.threads import thread_count
from graphexec.errors import DeviceError


@dataclass(frozen=True)
class Machine:
    cpu: str
    isa: str  # the instruction set in use
    runnable: list[str]  # those that GRAPHEXEC_ISA can choose
    threads: int  # by default
    opencl: dict[str, str]  # each device, by the name that selects it
    opencl_problem: str | None  # why there is none


def machine() -> Machine:
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    cpu = named[1] if named else platform.machine()
    return Machine(cpu, TIER.name, [tier.name for tier in RUNNABLE], thread_count(None), *_opencl())


def _opencl() -> tuple[dict[str, str], str | None]:
    try:
        from graphexec.opencl import devices  # pyopencl is optional

        return devices(), None
    except DeviceError as error:
        return {}, str(error)
