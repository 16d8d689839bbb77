"""The calls that libraries make of ONNX Runtime."""

import json
import pickle
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphexec as gx
import graphexec.onnxruntime as ort
from graphexec.onnxruntime import errors
from tests.arrays import noise
from tests.onnx.models import parse

X, W = noise(2, 3), noise(3)
TEXT = """(float[batch, 3] x, float[3] w) => (float[batch, ?] y, float total) {
    y = Mul(x, w)
    total = ReduceSum<keepdims=0>(y) }"""


@pytest.fixture
def path(tmp_path):
    model = parse(TEXT, w=W)
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def session(path):
    return ort.InferenceSession(path, None, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])


def test_it_describes_a_model_as_onnxruntime_does(session, path):
    import onnxruntime

    real = onnxruntime.InferenceSession(path)
    for call in ("get_inputs", "get_overridable_initializers"):
        ours, theirs = ([(a.name, a.type, a.shape) for a in getattr(s, call)()] for s in (session, real))
        assert ours == theirs
    assert [output.shape for output in session.get_outputs()] == [["batch", None], []]
    assert session.get_modelmeta().custom_metadata_map == {"character": "a\nb"}
    assert session.get_providers() == ort.get_available_providers() == list(session.get_provider_options())
    assert session._model_path == str(path)


@pytest.mark.parametrize("x", [X, X.tolist(), np.asfortranarray(X), ort.OrtValue.ortvalue_from_numpy(X)])
def test_outputs_come_as_asked(session, x):
    for names in (None, []):
        np.testing.assert_array_equal(session.run(names, {"x": x})[0], X * W)
    assert [array.ndim for array in session.run(["total", "y", "total"], {"x": x})] == [0, 2, 0]


def test_an_initializer_that_is_an_input_can_be_fed(session):
    np.testing.assert_array_equal(session.run(["y"], {"x": X, "w": -W})[0], X * -W)
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X * W)


def test_errors_are_onnxruntimes_and_ours(session, tmp_path):
    for names, feeds in [
        (None, {"x": X.astype(float)}),
        (None, {"x": X.T}),
        (None, {}),
        (["z"], {"x": X}),
        (None, None),
    ]:
        with pytest.raises(errors.InvalidArgument):
            session.run(names, feeds)
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"<html>")
    with pytest.raises(gx.Error, match="terminate"):
        session.run(None, {"x": X}, ort.RunOptions(terminate=True))
    with pytest.raises(gx.Error, match="custom operators"):
        ort.SessionOptions().register_custom_ops_library("ops.so")


def test_binding_by_address(session):
    x, y, binding = X.copy(), np.empty_like(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_output("total")
    x *= 2
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y, x * W)
    np.testing.assert_allclose(binding.copy_outputs_to_cpu()[1], y.sum(), atol=1e-5)
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32))
    with pytest.raises(errors.InvalidArgument, match='output "y"'):
        session.run_with_iobinding(binding)


def test_async_runs_and_pickles(session):
    results = queue.Queue()
    pickle.loads(pickle.dumps(session)).run_async(["y"], {"x": X}, lambda *result: results.put(result), "mine")
    (y,), data, problem = results.get()
    assert (y.tolist(), data, problem) == ((X * W).tolist(), "mine", "")


def test_profiling(path, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = ort.InferenceSession(path, options)
    session.run(None, {"x": X}), session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events if event["cat"] == "Session"] == ["model_run"] * 2
    assert "ReduceSum" in "".join(event["args"]["op_name"] for event in events if event["cat"] == "Node")


def test_install(path):
    script = """if True:
        import sys, graphexec.onnxruntime
        graphexec.onnxruntime.install(precision="fast", threads=1)
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 4
        class Session(onnxruntime.InferenceSession): pass
        assert Session(sys.argv[1], options)._model.options == {"device": "cpu", "precision": "fast", "threads": 1}"""
    subprocess.run([sys.executable, "-c", script, path], check=True)
