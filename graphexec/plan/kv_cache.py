"""Where an updated KV cache lies, on any device."""

from graphexec.ops.kv_cache import UpdateCache
from graphexec.plan.lowering import Call, Planner
from graphexec.plan.tensor import Tensor


def updated_cache(planner: Planner, op: UpdateCache, call: Call) -> Tensor:
    if not op.in_place:
        return planner.result(call.outputs[0])
    cache = planner.tensor(call.inputs[0])
    assert cache.buffer.home == "input", "a copy of the cache would take the new tokens"
    planner.alias(call.outputs[0], cache)
    planner.result(call.outputs[1])
    return cache
