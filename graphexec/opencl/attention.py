"""Attention and rotary embedding."""

import math
from typing import Any

import numpy as np

from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.size import ceil_div, less, specialise
from graphexec.opencl.planner import OpenClPlanner, magnitude
from graphexec.opencl.store import is_whole_vectors
from graphexec.ops import formulas
from graphexec.ops.attention import Attention, Rotary, group_size
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.fused import Link
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Tensor

# Registers hold a query's result, and on tensor cores the query too.
_MOST_FEATURES, _MOST_ON_TENSOR_CORES = 256, 128


def lower_attention(planner: OpenClPlanner, op: Attention, call: Call) -> None:
    call.require(FLOAT32)
    if less(_MOST_FEATURES, call.inputs[2].shape[3]):
        raise Declined("the values are too wide")
    q, k, v = (planner.with_rows(value, value.shape[-1]) for value in call.inputs[:3])
    (batch, key_heads, keys, depth), (_, heads, queries, _) = k.shape, q.shape
    tensors = {"q": q, "k": k, "v": v}
    for mask in call.inputs[3:]:
        tensors["mask"] = planner.tensor(mask).broadcast_to((*q.shape[:3], keys))
    tensors["out"] = planner.result(call.outputs[0], order=(0, 2, 1, 3))  # the heads are about to be joined
    fields: dict[str, Any] = {**tensors, **{f"{name}_strides": list(x.strides) for name, x in tensors.items()}}
    group, features = group_size(heads, key_heads), (specialise(depth), specialise(v.shape[3]))
    fields |= {"key_heads": key_heads, "group": group, "queries": queries, "keys": keys, "scale": float(op.scale)}
    constants = {
        "MASKED": "mask" in tensors,
        "NAN_TO_ZERO": op.nan_to_zero,
        "DEPTH": features[0],
        "FEATURES": features[1],
    }
    fits = all(0 < count <= _MOST_ON_TENSOR_CORES for count in features)
    if planner.engine.is_hopper and fits and all(is_whole_vectors(x, 4) for x in (q, k, v)):
        warps = magnitude(batch * key_heads) * math.ceil(magnitude(group * queries) / 16)
        sharers = 4 if warps < 4 * planner.engine.units else 1
        constants |= {"THREADS": 128, "SHARERS": sharers, "PLANES": planner.planes}
        constants["MASK_BY_FOURS"] = "mask" in tensors and is_whole_vectors(tensors["mask"], 4)
        kernel, rows = "tensor_attention", 64 // sharers
    else:
        kernel, rows = "portable_attention", 32
    planner.launch(kernel, "attention", batch * key_heads * ceil_div(group * queries, rows), constants, **fields)


def lower_rotary(planner: OpenClPlanner, op: Rotary, call: Call) -> None:
    """As a chain over the last axis split in two halves, of which one operand walks the second first."""
    call.require(FLOAT32)
    *rows, features = shape = call.outputs[0].shape

    def halves(tensor: Tensor) -> Tensor:
        *strides, step = tensor.broadcast_to(shape).strides
        return tensor._replace(shape=(*rows, 2, features // 2), strides=(*strides, features // 2 * step, step))

    x, cos, sin = (halves(planner.tensor(value)) for value in call.inputs)
    *strides, half, step = x.strides
    swapped = x._replace(strides=(*strides, -half, step), offset=x.offset + half)
    signs = planner.constant(Data(np.array([[-1], [1]], FLOAT32)))
    multiply, add = Elementwise(formulas.multiply, FLOAT32), Elementwise(formulas.add, FLOAT32)
    chain = (Link(multiply, (0, 1)), Link(multiply, (2, 3)), Link(multiply, (6, 4)), Link(add, (5, 7)))
    planner.map("rotary", chain, [x, cos, swapped, signs, sin], halves(planner.result(call.outputs[0])))
