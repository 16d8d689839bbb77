"""Small ONNX models from text, and the runtime that they are compared with."""

import os

import numpy as np
import pytest
from onnx import helper, numpy_helper, parser

import graphexec as gx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def parse(text, opset=21, functions="", **initializers):
    imports = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    model = parser.parse_model(f"<ir_version: 10, opset_import: {imports}> g {text} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return model


def ints(*values):
    return np.array(values, np.int64)


def run(model, **feeds):
    return list(gx.load(model).run(feeds).values())


def one_node(operator, inputs, outputs=1, opset=21, **attributes):
    """A model of one node, and its feeds. An input that is None is left out, and so is an output that is ""."""
    domain, _, op_type = operator.rpartition(".")
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    results = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "g",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
    )
    opsets = [helper.make_opsetid("", 21 if domain == "ai.onnx.ml" else opset), helper.make_opsetid("com.microsoft", 1)]
    opsets += [helper.make_opsetid(domain, opset if opset < 6 else 3)] if domain == "ai.onnx.ml" else []
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def assert_like_onnxruntime(model, feeds, atol=2e-5):
    onnxruntime = pytest.importorskip("onnxruntime")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, wanted in zip(run(model, **feeds), expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype.hasobject:
            assert got.tolist() == wanted.tolist()
        else:
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=1e-4, atol=atol)
