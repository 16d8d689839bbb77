"""These tests run on the best OpenCL device. Where pyopencl is installed, they fail without one."""

import dataclasses
import importlib.util
import itertools
from pathlib import Path

import pytest

from graphexec.ops.elementwise import FORMULAS
from tests.kernels import harness

collect_ignore_glob = [] if importlib.util.find_spec("pyopencl") else ["*"]

OPENCL_ULPS = {
    "arcsin": 4,
    "arctan": 5,
    "tan": 5,
    "power": 16,
}  # what the standard allows drivers, where some exceed the CPU's error


@pytest.fixture
def on_opencl(monkeypatch):
    monkeypatch.setattr(harness, "DEVICE", "opencl")
    for name, ulps in OPENCL_ULPS.items():
        monkeypatch.setitem(FORMULAS, name, dataclasses.replace(FORMULAS[name], ulps=ulps))


def pytest_collection_modifyitems(items):
    """PoCL compiles slowly, so it gets a spread of each long list of cases. A GPU gets all."""
    shared = [item for item in items if item.path == Path(__file__).with_name("test_ops.py")]
    if not shared:
        return
    from graphexec.opencl.engine import engine_named

    dropped = set()
    for name, group in itertools.groupby(shared, lambda item: item.originalname):
        cases = list(group)
        if not engine_named("opencl").is_gpu and name != "test_formulas_hold_their_stated_error":
            dropped.update(set(cases) - set(cases[:: 7 if len(cases) > 24 else 5 if len(cases) > 8 else 1]))
    items[:] = [item for item in items if item not in dropped]
