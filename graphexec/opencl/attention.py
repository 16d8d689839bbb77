"""Attention, KV caches and RoPE."""

import math
from typing import Any

import numpy as np

from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT16, FLOAT32, INT64, TensorType
from graphexec.ir.size import ceil_div, less, product, specialise
from graphexec.opencl.engine import WARP, Source, TensorCores
from graphexec.opencl.planner import OpenClPlanner, magnitude
from graphexec.opencl.source import Constants
from graphexec.opencl.store import Store, is_whole_vectors
from graphexec.ops import formulas
from graphexec.ops.attention import Attention, Masking, Rotary, group_size
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.fused import Link
from graphexec.ops.kv_cache import UpdateCache
from graphexec.plan.kv_cache import updated_cache
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.movement import require_plain_elements
from graphexec.plan.tensor import Tensor

# Registers hold a query's result, and on tensor cores the query too.
_MOST_FEATURES, _MOST_ON_TENSOR_CORES = 256, 128
_FEWEST_KEYS_TO_SPLIT = 384  # three turns of a group, which cost more than a launch
_MOST_SPLITS = 16


def lower_attention(planner: OpenClPlanner, op: Attention, call: Call) -> None:
    if call.outputs[0].dtype != FLOAT32:
        raise Declined(f"no kernel for {call.outputs[0].dtype}")
    if less(_MOST_FEATURES, call.inputs[2].shape[3]):
        raise Declined("the values are too wide")
    if planner.threads < WARP:
        raise Declined("the device's work-groups are too small")
    q, k, v = (planner.with_rows(value, value.shape[-1]) for value in call.inputs[:3])
    batch, key_heads, keys, depth = k.shape
    _, heads, queries, _ = q.shape
    tensors = {"q": q, "k": k, "v": v}
    for name, value in op.masking(call.inputs[3:]).given.items():
        tensors[name] = planner.tensor(value).broadcast_to((*q.shape[:3], keys if name == "mask" else 1))
    tensors["out"] = planner.result(call.outputs[0], order=(0, 2, 1, 3))  # the heads are about to be joined
    fields: dict[str, Any] = {**tensors, **{f"{name}_strides": list(x.strides) for name, x in tensors.items()}}
    group = group_size(heads, key_heads)
    features = (specialise(depth), specialise(v.shape[3]))
    fields |= {"key_heads": key_heads, "group": group, "queries": queries, "keys": keys, "scale": float(op.scale)}
    fields["softcap"] = float(op.softcap)
    constants = {
        **{f"HAS_{name.upper()}": name in tensors for name in Masking._fields},
        "CAPPED": op.softcap != 0,
        "HALVES": k.dtype == FLOAT16,
        "NAN_TO_ZERO": op.nan_to_zero,
        "BLIND_TO_ZERO": op.blind_to_zero,
        "DEPTH": features[0],
        "FEATURES": features[1],
    }
    fits = all(0 < count <= _MOST_ON_TENSOR_CORES for count in features) and less(keys, 1 << 31)
    if planner.engine.tensor_cores >= TensorCores.AMPERE and fits and all(is_whole_vectors(x, 4) for x in (q, k, v)):
        _on_tensor_cores(planner, constants, fields)
    else:
        rows = planner.threads // WARP * 4
        groups = batch * key_heads * ceil_div(group * queries, rows)
        planner.launch("portable_attention", "attention", groups, {**constants, "ROWS": rows}, **fields)


def _on_tensor_cores(planner: OpenClPlanner, constants: Constants, fields: dict[str, Any]) -> None:
    batch, _, _, features = fields["out"].shape
    matrices, rows = batch * fields["key_heads"], fields["group"] * fields["queries"]
    warps = magnitude(matrices) * math.ceil(magnitude(rows) / 16)
    units = planner.engine.units
    sharers = 4 if warps < 4 * units else 1
    splits = 1
    if 2 * warps <= units and not less(fields["keys"], _FEWEST_KEYS_TO_SPLIT):
        splits = min(2 * units // warps, _MOST_SPLITS)
        fields["partials"] = planner.scratch(TensorType(FLOAT32, (matrices * rows, splits, features + 4)))
    team = 8 if warps >= 7 * units and magnitude(rows) > 64 else 4  # of warps in a group
    is_fast = planner.precision == "fast"
    own = {"THREADS": team * WARP, "ROWS": 16 * team // sharers, "SHARERS": sharers, "SPLITS": not is_fast}
    own["MASK_BY_FOURS"] = "mask" in fields and is_whole_vectors(fields["mask"], 4)
    constants = {**constants, "KEY_SPLITS": splits}
    groups = matrices * ceil_div(rows, own["ROWS"]) * splits
    spares_registers = is_fast and max(int(constants["DEPTH"]), int(constants["FEATURES"])) <= 64
    target = Source("", planner.engine.tensor_cores, (3 if team == 4 else 2) if spares_registers else 1)
    finish = Store("", {}, {"out": "result"})
    planner.launch("tensor_attention", "attention", groups, {**constants, **own}, finish, target=target, **fields)
    if splits > 1:
        merging = {**constants, "THREADS": WARP, "ROWS": 1}
        planner.launch("merge_attention", "merge splits", matrices * rows, merging, finish, **fields)


def lower_update_cache(planner: OpenClPlanner, op: UpdateCache, call: Call) -> None:
    require_plain_elements(call)
    past, added = map(planner.tensor, call.inputs[:2])
    starts = planner.tensor(call.inputs[2]).broadcast_to(past.shape[:1])
    tensors = {"added": added, "starts": starts, "out": updated_cache(planner, op, call)}
    if not op.in_place:  # a kernel's pointers may not overlap
        tensors["past"] = past
    written = list(added.shape if op.in_place else tensors["out"].shape)
    fields: dict[str, Any] = {**tensors, **{f"{name}_strides": list(x.strides) for name, x in tensors.items()}}
    fields |= {"written": written, "past_tokens": past.shape[2], "added_tokens": added.shape[2], "length": op.length}
    fields |= {"fault": planner.resource(planner.engine.fault, TensorType(INT64, (3,))), "step": len(planner.steps)}
    groups = ceil_div(product(written), planner.threads)
    planner.launch("update_cache", "update cache", groups, {"IN_PLACE": op.in_place}, any_size=True, **fields)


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
    planner.map("rotary", chain, [x, cos, swapped, signs, sin], halves(planner.placed_result(call.outputs[0])))
