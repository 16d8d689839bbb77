"""The ONNX standard's own cases, which reach every operator, with damaged attributes and operands.

Each must give a result or a gx.Error.
"""

import random
import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from tools.fuzz.files import damage_attribute, damage_constant, damage_wiring, runs

with warnings.catch_warnings(action="ignore"):
    _CASES = [
        (case.model, case.data_sets[0][0])
        for case in collect_testcases(None)
        if len(case.model.graph.node) == 1
        and case.model.graph.node[0].op_type != "Loop"  # which may be endless
        and all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in case.data_sets[0][0])
    ]


def damaged(seed: int) -> tuple[bytes, dict[str, Any]]:
    draw, model, feeds = random.Random(seed), onnx.ModelProto(), {}
    original, arrays = draw.choice(_CASES)
    model.CopyFrom(original)
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(x, info.name) for info, x in zip(graph.input, arrays, strict=True))
    with np.errstate(all="ignore"):
        for damage in draw.choices([damage_attribute, damage_constant, damage_wiring], [4, 6, 1], k=draw.randint(1, 2)):
            damage(model, draw)
    del graph.input[:]
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if index == 0 or draw.random() < 0.5:  # a node of constants would be folded, and reach no kernel
            feeds[tensor.name] = numpy_helper.to_array(tensor)
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, None))
            del graph.initializer[index]
    return model.SerializeToString(), feeds


def check(seed: int) -> bool:
    return runs(*damaged(seed))
