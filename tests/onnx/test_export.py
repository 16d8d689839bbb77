"""A saved graph is valid ONNX, and ONNX Runtime gets the same results from it."""

import numpy as np
import onnx
import pytest

import graphexec as gx
from tests.builder.cases import CASES, differentiated, in_numpy

onnxruntime = pytest.importorskip("onnxruntime")


def check(graph, feeds, path):
    graph.save(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    actual = onnxruntime.InferenceSession(path, options).run(None, feeds)
    for result, (name, expected) in zip(actual, in_numpy(graph, feeds).items(), strict=True):
        tolerance = 1e-4 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients(case, tmp_path):
    check(*differentiated(case, "float32"), tmp_path / "model.onnx")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers(dtype, tmp_path):
    graph = gx.Graph()
    a, b = graph.input("a", ("n", 1), dtype), graph.input("b", (5,), dtype)
    results = [a + b, a * b, a // b, a % b, gx.fmod(a, b), a & b, ~a, a << (b & 3), a >> (b & 3), a != b, a.sum()]
    results += [gx.maximum(a, b), gx.where(a < b, a > 0, b > 0), (a > b).any(0), a.max(), a.argmin(), a @ a.T]
    for place, result in enumerate(results):
        graph.output(str(place), result)
    feeds = {
        "a": np.array([[-100], [-7], [0], [9], [127]]).astype(dtype),
        "b": np.array([-3, 0, 1, 2, 7]).astype(dtype),
    }
    check(graph, feeds, tmp_path / "model.onnx")


def test_names_sizes_and_layouts_are_the_users(tmp_path):
    graph = gx.Graph()
    x = graph.input("v0", ("batch", 3, "height", 8))
    y = gx.max_pool2d(gx.conv2d(x, np.ones((4, 3, 3, 3)), padding=1), 2)
    for name, value in {"y": y, "again": y, "same": x, "constant": np.arange(3)}.items():
        graph.output(name, value)
    check(graph, {"v0": np.ones((2, 3, 6, 8), "float32")}, path := tmp_path / "model.onnx")
    saved = onnx.load(path).graph
    assert [node.op_type for node in saved.node] == ["Conv", "MaxPool", "Identity", "Identity"]
    assert [size.dim_param or size.dim_value for size in saved.input[0].type.tensor_type.shape.dim] == [
        "batch", 3, "height", 8
    ]  # fmt: skip


def test_an_lstm_takes_any_number_of_steps(tmp_path):
    graph, random = gx.Graph(), np.random.default_rng(0)
    x = graph.input("x", ("steps", "batch", 3))
    graph.output("y", gx.lstm(x, random.standard_normal((8, 3)), random.standard_normal((8, 2)))[0])
    check(graph, {"x": random.standard_normal((5, 2, 3), "float32")}, tmp_path / "model.onnx")


def test_a_path_that_cannot_be_written(tmp_path):
    graph = gx.Graph()
    graph.output("y", -graph.input("x", (1,)))
    with pytest.raises(gx.Error, match="cannot write"):
        graph.save(tmp_path / "missing" / "model.onnx")
