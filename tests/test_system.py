"""What graphexec/system.py does differently on each system, and the build without a GIL."""

import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import graphexec as gx
from graphexec import system


def test_the_machine_is_measured():
    assert len(system.allowed_cpus()) >= 1
    assert 10 << 20 < system.peak_memory() < system.installed_memory() < 1 << 48


def test_threads_read_one_file_at_their_own_offsets(tmp_path):
    contents = np.random.default_rng(0).bytes(1 << 16)
    (tmp_path / "file").write_bytes(contents)

    def read(offset):
        buffer = bytearray(100)
        return buffer[: system.read_at(file, memoryview(buffer), offset)]

    offsets = range(0, len(contents), 100)
    with (tmp_path / "file").open("rb", 0) as file, ThreadPoolExecutor(4) as threads:
        assert b"".join(threads.map(read, offsets)) == contents


def test_threads_never_share_a_frame_or_an_output():
    """Outputs of this size are made from the blocks of dropped ones."""
    graph = gx.Graph()
    graph.output("y", graph.input("x", (1 << 14,), "float32") + 1)
    model = gx.compile(graph, threads=1)

    def is_always_right(value):
        feeds = {"x": np.full(1 << 14, value, np.float32)}
        return all((model.run(feeds)["y"] == value + 1).all() for _ in range(2000))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_always_right, range(4)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_no_kernel_turns_the_gil_on():
    script = """
import sys, graphexec.onnx.operators, graphexec._kernels as kernels
[kernels.kernel_address(name) for name in kernels.MODULES]
sys.exit(sys._is_gil_enabled())"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)
