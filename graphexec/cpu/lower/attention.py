"""Flash attention and RoPE."""

from graphexec._kernels.gemm.pack_b import VECTOR_LANES, Storage
from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.size import product, sample
from graphexec.ops.attention import Attention, Rotary, group_size
from graphexec.plan.lowering import Call
from graphexec.plan.tensor import Tensor, merge_axes


def _heads(tensor: Tensor) -> structs.Heads:
    batch, head, token = tensor.strides[:3]
    return structs.Heads(data=tensor, batch_stride=batch, head_stride=head, token_stride=token)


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
    arguments = structs.Attention(
        q=_heads(q),
        k=_heads(k),
        v=_heads(v),
        mask=_heads(masks[0]) if masks else structs.Heads(),
        out=_heads(planner.result(call.outputs[0], order=(0, 2, 1, 3))),  # the heads are about to be joined
        batch=batch,
        key_heads=key_heads,
        group=group_size(q.shape[1], key_heads),
        queries=q.shape[2],
        scale=op.scale,
        nan_to_zero=op.nan_to_zero,
        keys=key_format.panels(depth, keys),
        values=value_format.panels(0, v.shape[3]),  # the kernel packs them a block of keys at a time
    )
    planner.emit("attention", arguments)


def lower_rotary(planner: CpuPlanner, op: Rotary, call: Call) -> None:
    call.require(FLOAT32)
    shape = call.outputs[0].shape
    tensors = [planner.with_rows(value, shape[-1]).broadcast_to(shape) for value in call.inputs]
    order = sorted(range(len(shape) - 1), key=lambda axis: -sample(tensors[0].strides[axis]))
    tensors.append(planner.result(call.outputs[0], [*order, len(order)]))
    rows, strides = merge_axes(tuple(shape[axis] for axis in order), [t.transpose(order).strides for t in tensors])
    x, cos, sin, out = (
        structs.Lines(data=tensor, outer_strides=own[:-1], stride=own[-1] if own else 0)
        for tensor, own in zip(tensors, strides, strict=True)
    )
    arguments = structs.Rotary(
        x=x,
        cos=cos,
        sin=sin,
        out=out,
        outer_rank=len(rows[:-1]),
        outer_shape=rows[:-1],
        period=product(rows[-1:]),
        rows=product(rows),
        half=shape[-1] // 2,
    )
    planner.emit("rotary", arguments)
