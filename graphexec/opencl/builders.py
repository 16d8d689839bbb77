"""Compiles kernels in processes of their own, since NVIDIA's driver builds only one at a time in each."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from graphexec.quotas import allowed_cores

if TYPE_CHECKING:
    from graphexec.opencl.engine import Source

_FEWEST_FOR_A_PROCESS = 5  # kernels, to repay the second that it takes to open the device
_MOST_PROCESSES = 6  # more only wait for each other to open the device
_BYTES_FOR_A_PROCESS = 4 << 30  # of the card's memory, of which its contexts take up to a quarter
_PROGRAM = "from graphexec.opencl.engine import serve_builds; serve_builds()"


def built_elsewhere(device: str, device_bytes: int, sources: Sequence[Source]) -> dict[Source, bytes]:
    """The PTX of as many as it pays to. What fails is left out, and the caller meets its error by building it."""
    limits = len(sources) // _FEWEST_FOR_A_PROCESS, allowed_cores(), device_bytes // _BYTES_FOR_A_PROCESS
    count = min(*limits, _MOST_PROCESSES)
    if count < 2 or getattr(sys, "frozen", False):  # a frozen program's executable is no interpreter
        return {}
    longest_first = sorted(sources, key=lambda source: -len(source.text))
    with ThreadPoolExecutor(count) as waiters:
        shares = waiters.map(partial(_built, device), (longest_first[first::count] for first in range(count)))
        return {source: ptx for share in shares for source, ptx in share.items()}


def _built(device: str, sources: Sequence[Source]) -> dict[Source, bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with contextlib.suppress(OSError, subprocess.CalledProcessError, pickle.UnpicklingError):
        command = [sys.executable, "-P", "-c", _PROGRAM]
        request = pickle.dumps((device, sources))
        reply = subprocess.run(command, input=request, capture_output=True, check=True, env=environment).stdout
        return dict(zip(sources, pickle.loads(reply), strict=True))
    return {}
