"""Kernels that other processes build."""

import pytest

from graphexec.opencl import builders
from graphexec.opencl.engine import Source, engine_named

SOURCES = [Source(f"kernel void fill{number}(global int* out) {{ *out = {number}; }}") for number in range(3)]


@pytest.fixture(autouse=True)
def two_processes(monkeypatch):
    monkeypatch.setattr(builders, "_FEWEST_FOR_A_PROCESS", 1)
    monkeypatch.setattr(builders, "allowed_cores", lambda: 2)


def test_each_source_gets_its_own_binary():
    built = builders.built_elsewhere("opencl", 1 << 40, SOURCES)
    assert all(b"fill%d" % number in built[source] for number, source in enumerate(SOURCES))
    assert engine_named("opencl").queue.load(built[SOURCES[0]]).int_ptr


def test_a_process_that_fails_leaves_its_share_to_the_caller():
    assert list(builders.built_elsewhere("opencl", 1 << 40, [SOURCES[0], Source("not OpenCL")])) == SOURCES[:1]
