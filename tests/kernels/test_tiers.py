"""A process has one tier, so the kernel tests run again in a process of their own for each of the others."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphexec._kernels import RUNNABLE, TIER


@pytest.mark.parametrize("tier", [tier.name for tier in RUNNABLE if tier != TIER])
def test_kernels_on_tier(tier):
    command = [sys.executable, "-m", "pytest", "-qx", str(Path(__file__).parent), "--ignore", __file__]
    result = subprocess.run(command, env=os.environ | {"GRAPHEXEC_ISA": tier}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]


def test_an_unknown_tier_is_named():
    command = [sys.executable, "-c", "import graphexec.model"]
    result = subprocess.run(command, env=os.environ | {"GRAPHEXEC_ISA": "sse9"}, capture_output=True, text=True)
    assert "GRAPHEXEC_ISA is 'sse9'" in result.stderr
