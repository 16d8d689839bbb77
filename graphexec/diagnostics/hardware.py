"""What this machine offers."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

from graphexec._kernels import RUNNABLE, TIER
from graphexec.cpu.threads import thread_count


@dataclass(frozen=True)
class Machine:
    cpu: str
    isa: str  # the instruction set in use
    runnable: list[str]  # those that GRAPHEXEC_ISA can choose
    threads: int  # by default


def machine() -> Machine:
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return Machine(named[1] if named else platform.machine(), TIER.name, [t.name for t in RUNNABLE], thread_count(None))
