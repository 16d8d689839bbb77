"""Small ONNX files for the tests of the tools, with NumPy's answers."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

WEIGHTS = np.random.default_rng(0).standard_normal((3, 5), np.float32)
HOSTILE = "<script>alert(1)</script>[bold]\x1b[31m\n&"


def save(path, nodes, inputs, outputs, **constants):
    """Inputs and outputs are shapes by name, or (dtype, shape)."""

    def declared(tensors):
        typed = {name: kind if isinstance(kind[-1], list) else ("float32", kind) for name, kind in tensors.items()}
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in typed.items()
        ]

    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "small", declared(inputs), declared(outputs), initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path)
    return path


def layer(path, batch="batch", name="project"):
    """y = relu(x @ WEIGHTS)"""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"], name), helper.make_node("Relu", ["h"], ["y"], "rectify")]
    return save(path, nodes, {"x": [batch, 3]}, {"y": [batch, 5]}, w=WEIGHTS)


def layer_result(x):
    return np.maximum(x.astype(np.float32) @ WEIGHTS, 0)


def single(path, op, inputs, outputs, **attributes):
    return save(path, [helper.make_node(op, list(inputs), list(outputs), **attributes)], inputs, outputs)


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 3), np.float32)
