"""Attention and rotary embedding."""

from typing import Any

from graphexec._kernels.gemm.pack_b import VECTOR_LANES, Storage
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.size import product, sample
from graphexec.ops.attention import Attention, Rotary, group_size
from graphexec.plan.lowering import Call
from graphexec.plan.tensor import Tensor, merge_axes


def _heads(tensor: Tensor) -> dict[str, Any]:
    return {"data": tensor, **dict(zip(("batch_stride", "head_stride", "token_stride"), tensor.strides, strict=False))}


@lowering(Attention)
def lower_attention(planner: CpuPlanner, op: Attention, call: Call) -> None:
    call.require(FLOAT32)
    q, k, v = (planner.with_rows(value, value.shape[-1]) for value in call.inputs[:3])
    batch, key_heads, keys, depth = k.shape
    masks = [planner.with_rows(mask, keys).broadcast_to((*q.shape[:3], keys)) for mask in call.inputs[3:]]
    # The kernel turns these down where there are too few queries. Narrow heads repay neither.
    wide = float_weights.fastest_format(planner.precision, 384, 384)
    if wide.storage == Storage.FLOAT32 and VECTOR_LANES < 16:  # on AVX2, pairs do not repay the scaling
        wide = float_weights.Format()
    key_format = wide if sample(depth) >= 48 else float_weights.Format()
    value_format = wide if sample(v.shape[3]) >= 48 else float_weights.Format()
    if masks:  # without pair terms, a product can stop at the last key that the mask lets through
        value_format = value_format._replace(paired=False)
    planner.emit(
        "Attention",
        "attention",
        q=_heads(q),
        k=_heads(k),
        v=_heads(v),
        mask=_heads(masks[0]) if masks else {},
        out=_heads(planner.result(call.outputs[0], order=(0, 2, 1, 3))),  # the heads are about to be joined
        batch=batch,
        key_heads=key_heads,
        group=group_size(q.shape[1], key_heads),
        queries=q.shape[2],
        scale=op.scale,
        nan_to_zero=op.nan_to_zero,
        keys={"depth": depth, "columns": keys, **key_format.fields},
        values={"columns": v.shape[3], **value_format.fields},
    )


@lowering(Rotary)
def lower_rotary(planner: CpuPlanner, op: Rotary, call: Call) -> None:
    call.require(FLOAT32)
    shape = call.outputs[0].shape
    tensors = [planner.with_rows(value, shape[-1]).broadcast_to(shape) for value in call.inputs]
    order = sorted(range(len(shape) - 1), key=lambda axis: -sample(tensors[0].strides[axis]))
    tensors.append(planner.result(call.outputs[0], [*order, len(order)]))
    rows, strides = merge_axes(tuple(shape[axis] for axis in order), [t.transpose(order).strides for t in tensors])
    lines = {
        name: {"data": tensor, "outer_strides": list(own[:-1]), "stride": own[-1] if own else 0}
        for name, tensor, own in zip(("x", "cos", "sin", "out"), tensors, strides, strict=True)
    }
    outer = {"outer_rank": len(rows[:-1]), "outer_shape": list(rows[:-1]), "period": product(rows[-1:])}
    planner.emit("Rotary", "rotary", rows=product(rows), half=shape[-1] // 2, **lines, **outer)
