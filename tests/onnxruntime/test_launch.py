"""`graphexec launch` and `install`, each in processes of its own."""

import json
import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import onnx
import pytest

from tests.arrays import noise
from tests.onnx.models import parse

ROOT = Path(__file__).parents[2]
LAUNCH = [sys.executable, "-m", "graphexec", "launch"]
WORKERS = """
    import json, multiprocessing, subprocess, sys

    def options():
        import onnxruntime
        return onnxruntime.InferenceSession("model.onnx")._model.options["precision"]

    if sys.argv[1:] == ["child"]:
        print(options())
    elif __name__ == "__main__":
        {}
        seen = [options(), subprocess.check_output([sys.executable, __file__, "child"], text=True).strip()]
        for method in ("spawn", "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                seen.append(pool.apply(options))
        print(json.dumps(seen))"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    onnx.save(parse("(float[N, 32] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=noise(32, 8)), "model.onnx")


def python(script, *prefix, flags=()):
    Path("script.py").write_text(textwrap.dedent(script))
    result = subprocess.run([*prefix, sys.executable, *flags, "script.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_launch_reaches_every_process():
    result = python(WORKERS.format("pass"), *LAUNCH, "--precision", "fast")
    assert (json.loads(result.stdout), result.stderr) == (["fast"] * 4, "")


def test_install_reaches_every_process():
    result = python(WORKERS.format("import graphexec.onnxruntime as ours; ours.install('fast')"))
    assert (json.loads(result.stdout), result.stderr) == (["fast"] * 4, "")


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ([sys.executable, "-c", "exit(7)"], 7),
        pytest.param(["--", "sh", "-c", "kill -PIPE $$"], -13, marks=pytest.mark.posix),
        (["no-such-command"], 127),
        pytest.param(["./model.onnx"], 126, marks=pytest.mark.posix),
        ([], 2),
    ],
)
def test_exit_codes(command, code):
    assert subprocess.run([*LAUNCH, *command], capture_output=True).returncode == code


@pytest.mark.posix
def test_signals_and_arguments_reach_the_command():
    script = "trap 'exit 9' TERM; echo $1; while :; do sleep 0.05; done"
    with subprocess.Popen([*LAUNCH, "sh", "-c", script, "sh", "--threads"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"--threads\n"
        process.terminate()
        assert process.wait() == 9


def test_a_model_from_the_cache_compiles_the_plans_that_it_lacks():
    load = "import onnxruntime; session = onnxruntime.InferenceSession('model.onnx')"
    python(load, *LAUNCH, "--cache", "cache")
    python(f"{load}; assert not session.run(None, {{'x': [[0] * 32]}})[0].any()", *LAUNCH, "--cache", "cache")


def test_other_programs_start_as_they_did(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("theirs = True")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{tmp_path / 'site'}")
    python("import sys, sitecustomize; assert sitecustomize.theirs and 'graphexec' not in sys.modules", *LAUNCH)


@pytest.mark.posix
def test_without_the_real_package(tmp_path, monkeypatch):
    (packages := tmp_path / "packages").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("onnxruntime"):
            (packages / entry.name).symlink_to(entry)
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{packages}")
    script = """
        import importlib.metadata, importlib.util, numpy, graphexec.onnxruntime
        graphexec.onnxruntime.install()
        import onnxruntime
        from onnxruntime.capi._pybind_state import InvalidArgument, OrtValue
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        assert onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument is InvalidArgument
        assert importlib.util.find_spec("onnxruntime.quantization") is None
        types = TypeHelper.get_io_numpy_type_map(onnxruntime.InferenceSession("model.onnx"))
        assert types == {"x": numpy.float32, "y": numpy.float32}"""
    python(script, flags=["-S"])


def test_the_real_tools_work():
    pytest.importorskip("onnxruntime")
    script = """
        import importlib.util, pathlib, numpy
        (real,) = importlib.util.find_spec("onnxruntime").submodule_search_locations
        assert any(pathlib.Path(real).glob("capi/onnxruntime_pybind11_state.*"))
        import onnxruntime.tools.onnx_model_utils
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        quantize_dynamic("model.onnx", "int8.onnx")
        sessions = [onnxruntime.InferenceSession(path) for path in ("model.onnx", "int8.onnx")]
        assert type(sessions[1]).__module__.startswith("graphexec")
        exact, rounded = (session.run(None, {"x": numpy.eye(32, dtype="f")})[0] for session in sessions)
        assert 0 < abs(exact - rounded).max() < 0.05"""
    python(script, *LAUNCH)


def test_a_late_install_says_so():
    pytest.importorskip("onnxruntime")
    script = """
        import onnxruntime as real, onnxruntime.quantization, graphexec.onnxruntime
        graphexec.onnxruntime.install()
        import onnxruntime.quantization
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        assert onnxruntime is graphexec.onnxruntime and onnxruntime.quantization.QuantType
        assert real.InferenceSession("model.onnx").get_inputs()[0].name == "x"
        """
    assert "script.py:3: RuntimeWarning: install() was called after onnxruntime was imported" in python(script).stderr


@pytest.mark.posix
def test_an_install_after_workers_started_says_so():
    script = """
        import multiprocessing.forkserver, graphexec.onnxruntime
        multiprocessing.forkserver.ensure_running()
        graphexec.onnxruntime.install()"""
    assert "fork server" in python(script).stderr


def test_compare_still_has_the_real_peer():
    pytest.importorskip("onnxruntime")
    script = """
        import sys
        from graphexec.diagnostics.worker import load_onnxruntime
        load_onnxruntime("model.onnx", 1)
        assert sys.modules["onnxruntime"].__name__ == "onnxruntime" """
    python(script, *LAUNCH)
