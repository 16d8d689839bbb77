"""Fork, spawn, exit, signals, pickles and containers."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import graphexec as gx
from graphexec.quotas import allowed_cores, allowed_memory
from tests.serving.models import LOADERS, assert_same, encoder, tokens
from tests.serving.scenarios import SCENARIOS


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("scenario", [function.__name__ for function in SCENARIOS])
def test_in_a_process_of_its_own(scenario, loader, monkeypatch):
    if sys.platform != "linux" and scenario not in ("spawn", "exit_with_runs_in_flight"):
        pytest.skip("needs Linux")
    if scenario == "memory_cap" and "ASAN_OPTIONS" in os.environ:
        pytest.skip("AddressSanitizer needs terabytes of addresses")
    monkeypatch.delenv("GRAPHEXEC_NUM_THREADS", raising=False)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-m", "tests.serving.scenarios", scenario, loader]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")


def test_models_pickle_before_and_after_their_weights_are_packed(load):
    model = load(encoder())
    fresh = pickle.dumps(model)
    expected = model.run(tokens())
    for contents in (fresh, pickle.dumps(model)):
        assert_same(pickle.loads(contents).run(tokens()), expected)


def test_a_pickle_from_another_version_is_refused_before_its_contents_are_read(load, monkeypatch):
    contents = pickle.dumps(load(encoder())).replace(b"graphexec.onnx.source", b"graphexec.onnx.absent")
    monkeypatch.setattr(gx, "__version__", "99")
    with pytest.raises(gx.Error, match=r"this pickle is from graphexec \d.*cannot be opened by 99"):
        pickle.loads(contents)


def machine(root, membership, files):
    for name, text in {"../../../proc/self/cgroup": membership, **files}.items():
        path = (root / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    return root


SIBLINGS = {f"../../devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
MOUNTS = {
    "../../../proc/self/mountinfo": "33 25 0:28 /job /sys/fs/cgroup/v1 rw shared:9 - cgroup cgroup rw,cpu\n"
    "34 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 none rw"
}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 8),
        ("0::/", SIBLINGS, 4),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "600000 100000"}, 3),
        ("3:cpu,cpuacct:/host/id", {"cpu,cpuacct/cpu.cfs_quota_us": "500", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 5),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
        ("3:cpuacct,cpu:/", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/job/step", MOUNTS | {"v1/step/cpu.cfs_quota_us": "300", "v1/step/cpu.cfs_period_us": "100"}, 3),
        ("0::/app", MOUNTS | {"unified/app/cpu.max": "400 100"}, 4),
    ],
)
@pytest.mark.posix
def test_cpu_quotas(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)), raising=False)
    assert allowed_cores(machine(tmp_path, membership, files)) == cores


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app", {"pod/memory.max": "1000", "pod/app/memory.max": "max"}),
        ("5:memory:/id", {"memory/memory.limit_in_bytes": str(2**63), "memory/id/memory.limit_in_bytes": "1000"}),
    ],
)
@pytest.mark.posix
def test_memory_limits(tmp_path, membership, files):
    assert allowed_memory(machine(tmp_path, membership, files)) == 1000
