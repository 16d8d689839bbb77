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
from tests.onnx.models import one_node, parse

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
    return ort.InferenceSession(path, None, providers=[("CPUExecutionProvider", {})])


def test_it_describes_a_model_as_onnxruntime_does(session, path):
    onnxruntime = pytest.importorskip("onnxruntime")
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
        expected = {"device": "cpu", "precision": "fast", "threads": 1, "skip_padding": False}
        assert Session(sys.argv[1], options)._model.options == expected"""
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_missing_provider_warns(path):
    with pytest.warns(UserWarning, match="Specified provider 'CUDAExecutionProvider' is not in available"):
        session = ort.InferenceSession(path, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    with pytest.warns(UserWarning, match="CoreML"):
        session.set_providers(["CoreMLExecutionProvider"], [{}])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_feeds_of_none_are_left_out(session):
    np.testing.assert_array_equal(session.run(["y"], {"x": X, "w": None, "token_type_ids": None})[0], X * W)
    with pytest.raises(errors.InvalidArgument, match='"x" is missing'):
        session.run(None, {"x": None})


@pytest.mark.parametrize("rate", [np.array(3), np.array([3]), [[3, 4]]])
def test_an_input_declared_as_a_scalar_takes_any_shape(rate):
    session = ort.InferenceSession(parse("(int64 rate) => (int64 y) { y = Neg(rate) }").SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"rate": rate})[0], np.negative(rate), strict=True)


def test_undeclared_outputs_are_inferred():
    model, _ = one_node("TopK", [X, np.int64([2])], 2)
    outputs = ort.InferenceSession(model.SerializeToString()).get_outputs()
    assert [(y.type, y.shape) for y in outputs] == [("tensor(float)", [None] * 2), ("tensor(int64)", [None] * 2)]


@pytest.mark.parametrize(("call", "key"), [("name", "batch"), ("denotation", "data_batch")])
def test_free_dimensions_are_fixed(call, key):
    model, options = parse(TEXT, w=W), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    getattr(options, f"add_free_dimension_override_by_{call}")(key, 2)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": X[:1]})


@pytest.mark.parametrize("way", ["folder", "file", "tensor"])
def test_external_data_comes_through_the_options(way, tmp_path):
    path, options = tmp_path / "model.onnx", ort.SessionOptions()
    onnx.save(parse(TEXT, w=W), path, save_as_external_data=True, size_threshold=0, location="w.bin")
    if way == "folder":
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    elif way == "file":
        options.add_external_initializers_from_files_in_memory(["w.bin"], [W.tobytes()], [W.nbytes])
    else:
        options.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(W)])
    options.optimized_model_filepath = str(tmp_path / "copy.onnx")
    for session in (ort.InferenceSession(path.read_bytes(), options), ort.InferenceSession(tmp_path / "copy.onnx")):
        np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X * W)


def test_options_that_cannot_be_honoured_are_refused(path):
    options = ort.SessionOptions(optimized_model_filepath=str(path.with_suffix(".ort")))
    with pytest.raises(errors.NotImplemented, match="ort format"):
        ort.InferenceSession(path, options)
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(errors.InvalidArgument, match="tensor 'w' is float32 of shape"):
        ort.InferenceSession(path, options)


def test_more_threads_than_we_have_are_clamped(path):
    assert ort.InferenceSession(path, ort.SessionOptions(intra_op_num_threads=384))._model.options["threads"] == 256


def test_values_lie_in_c_order_and_pass_through_dlpack():
    value = ort.OrtValue.ortvalue_from_numpy(X.T)
    assert value.numpy().flags.c_contiguous and value.tensor_size_in_bytes() == X.nbytes
    for shared in (value, value._ortvalue.to_dlpack()):
        assert ort.OrtValue.from_dlpack(shared).data_ptr() == value.data_ptr()
    value.update_inplace(ort.OrtValue.ortvalue_from_numpy(-X.T))
    np.testing.assert_array_equal(np.from_dlpack(value), -X.T)


def test_values_of_types_that_dlpack_lacks_are_fed():
    model, _ = one_node("Cast", [np.array(["1.5"], object)], to=1)
    value = ort.OrtValue.ortvalue_from_numpy(np.array(["2.5"], object))
    assert ort.InferenceSession(model.SerializeToString()).run(None, {"x0": value})[0].tolist() == [2.5]


def test_a_seed_makes_sessions_repeatable(monkeypatch):
    monkeypatch.setattr("graphexec.onnxruntime.session._seeds", [])
    model = parse("(float[3] x) => (float[3] y) { y = RandomNormalLike(x) }").SerializeToString()
    ort.set_seed(7)
    sessions = [ort.InferenceSession(model) for _ in range(2)]
    first, second = ([session.run(None, {"x": W})[0].tolist() for _ in range(2)] for session in sessions)
    assert first == second and first[0] != first[1]


def test_malformed_providers_fall_back(path):
    for providers, options in [("CPUExecutionProvider", None), (["CPUExecutionProvider"], {}), ([], [{}])]:
        assert ort.InferenceSession(path, None, providers, options).get_providers() == ["CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="Specified provider None"):
        ort.InferenceSession(path, providers=[None])


def test_any_object_stands_for_its_string():
    session = ort.InferenceSession(parse("(string[N] x) => (string[N] y) { y = Identity(x) }").SerializeToString())
    (y,) = session.run(None, {"x": np.array(["a", np.nan, None, 1], object)})
    assert y.tolist() == ["a", "nan", "None", "1"]
    with pytest.raises(errors.InvalidArgument, match="expected strings"):
        session.run(None, {"x": X[0]})


def test_what_onnxruntime_raises_for_a_node_catches_ours():
    model = parse("(float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }")
    with pytest.raises(errors.Fail, match="do not broadcast"):
        ort.InferenceSession(model.SerializeToString()).run(None, {"a": noise(2), "b": noise(3)})
    model.graph.node[0].op_type = "Absent"
    with pytest.raises(errors.InvalidGraph, match="Absent"):
        ort.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(
    "probe",
    [
        lambda runtime, session: (session._providers, session._inputs_meta[0].name, session._outputs_meta[0].name),
        lambda runtime, session: session._sess.run(["y"], {"x": X}, None)[0].tolist(),
        lambda runtime, session: session.io_binding()._iobinding.clear_binding_inputs(),
        lambda runtime, session: runtime.OrtValue(runtime.OrtValue.ortvalue_from_numpy(X)._ortvalue).shape(),
        lambda runtime, session: str(session.get_session_options().graph_optimization_level),
        lambda runtime, session: "CPUExecutionProvider" in [device.ep_name for device in runtime.get_ep_devices()],
    ],
)
def test_lesser_names(probe, session, path):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert probe(ort, session) == probe(onnxruntime, onnxruntime.InferenceSession(path))
