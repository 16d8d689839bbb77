"""A process has one tier, so the kernel tests run again in a process of their own for each of the others."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphexec._kernels import RUNNABLE, TIER


@pytest.mark.parametrize("tier", [tier.name for tier in RUNNABLE if tier != TIER])
def test_kernels_on_tier(tier):
    folders = [str(Path(__file__).parents[1] / name) for name in ("kernels", "accuracy")]
    command = [sys.executable, "-m", "pytest", "-qx", *folders, "--ignore", __file__]
    result = subprocess.run(command, env=os.environ | {"GRAPHEXEC_ISA": tier}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]


def test_an_unknown_tier_is_named():
    command = [sys.executable, "-c", "import graphexec.model"]
    result = subprocess.run(command, env=os.environ | {"GRAPHEXEC_ISA": "sse9"}, capture_output=True, text=True)
    assert "GRAPHEXEC_ISA is 'sse9'" in result.stderr


@pytest.mark.skipif(TIER.name != "avx512_amx", reason="needs AMX")
def test_the_next_tier_runs_where_the_system_refuses_amx():
    """Linux refuses a process whose signal stack could not hold the tiles."""
    script = """
import ctypes
stack = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(None).sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack)), None) == 0
import numpy as np, graphexec as gx
from graphexec._kernels import TIER
ones = np.ones((256, 256), np.float32)
print(TIER.name, gx.jit(lambda x: x @ ones)(ones).min())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["avx512_vnni", "256.0"], result.stderr
