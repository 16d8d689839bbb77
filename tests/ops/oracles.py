"""Evaluate builder code in NumPy, and single ONNX nodes in other runtimes."""

import numpy as np
import onnx
import onnx.reference
import pytest

from graphexec.ir.dtypes import TensorType
from graphexec.ir.evaluate import evaluate
from graphexec.ir.graph import Graph
from graphexec.ir.op import as_tuple


def run(function, *arrays, varying=(), samples=None):
    """The results of `function`, traced with the `varying` axes of its first operand as symbols, on `samples`."""
    graph = Graph()
    for place, array in enumerate(samples or arrays):
        shape = [graph.scope.symbol(str(a), n) if a in varying and not place else n for a, n in enumerate(array.shape)]
        graph.add_input(str(place), TensorType(array.dtype, tuple(shape)))
    results = function(*graph.inputs.values())
    graph.outputs = {str(place): value for place, value in enumerate(as_tuple(results))}
    found = tuple(evaluate(graph, dict(zip(graph.inputs, arrays, strict=True))).values())
    return found if isinstance(results, tuple) else found[0]


def onnx_node(op, *arrays, outputs=1, reference=False, **attributes):
    """The results of one node in ONNX Runtime, or in the standard's reference. None omits an input."""
    names = ["" if array is None else f"x{place}" for place, array in enumerate(arrays)]
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    describe, code = onnx.helper.make_tensor_value_info, onnx.helper.np_dtype_to_tensor_dtype
    node = onnx.helper.make_node(op, names, [f"y{place}" for place in range(outputs)], **attributes)
    inputs = [describe(name, code(array.dtype), array.shape) for name, array in feeds.items()]
    graph = onnx.helper.make_graph([node], op, inputs, list(map(onnx.helper.make_empty_tensor_value_info, node.output)))
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)])
    if reference:
        results = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    else:
        results = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString()).run(None, feeds)
    return results if outputs > 1 else results[0]


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
