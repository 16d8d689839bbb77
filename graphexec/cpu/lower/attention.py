"""Flash attention, KV caches and RoPE."""

from graphexec._kernels.gemm.pack_b import VECTOR_LANES, Storage
from graphexec._kernels.nn.flash_decoding import Decoding
from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT16, FLOAT32, INT64, TensorType
from graphexec.ir.size import ceil_div, equal, product, sample
from graphexec.ops.attention import Attention, Rotary, group_size
from graphexec.ops.kv_cache import UpdateCache
from graphexec.plan.kv_cache import updated_cache
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Tensor, merge_axes


def heads(tensor: Tensor | None) -> structs.Heads:
    if tensor is None:
        return structs.Heads()
    batch, head, token = tensor.strides[:3]
    itemsize = tensor.dtype.itemsize
    return structs.Heads(data=tensor, itemsize=itemsize, batch_stride=batch, head_stride=head, token_stride=token)


def _partials(planner: CpuPlanner, q: Tensor, v: Tensor) -> Tensor:
    """Room for flash decoding, which the kernel chooses when it meets few queries."""
    splits = ceil_div(v.shape[2], int(Decoding.KEYS_PER_SPLIT))
    shape = (*q.shape[:2], int(Decoding.MOST_QUERIES), splits, int(Decoding.PARTIAL_HEADER) + v.shape[3])
    return planner.scratch(TensorType(FLOAT32, shape))


def lower_attention(planner: CpuPlanner, op: Attention, call: Call) -> None:
    call.require(FLOAT32, FLOAT16, INT64)
    if call.outputs[0].dtype != FLOAT32:
        raise Declined(f"no kernel for {call.outputs[0].dtype}")
    operands = call.inputs[:3]
    if any(x.dtype == FLOAT16 and not equal(x.shape[3] % VECTOR_LANES, 0) for x in operands):
        operands = tuple(x.astype(FLOAT32) for x in operands)
    q, k, v = (planner.with_rows(value, value.shape[-1]) for value in operands)
    batch, key_heads, keys, depth = k.shape
    masking: dict[str, Tensor] = {}
    for name, value in op.masking(call.inputs[3:]).given.items():
        columns = keys if name == "mask" else 1
        masking[name] = planner.with_rows(value, columns).broadcast_to((*q.shape[:3], columns))
    # The kernel turns these down where there are too few queries. Narrow heads repay neither.
    wide = float_weights.fastest_format(planner.precision, 384, 384)
    if wide.storage == Storage.FLOAT32 and VECTOR_LANES < 16:  # on AVX2, pairs do not repay the scaling
        wide = float_weights.Format()
    key_format = wide if sample(depth) >= 48 else float_weights.Format()
    # A softmax's rows are too peaked for the pair trick in floats.
    value_format = wide if sample(v.shape[3]) >= 48 and wide.storage == Storage.INT16 else float_weights.Format()
    if "starts" in masking:  # plain floats can be read from any key on
        value_format = float_weights.Format()
    if masking:  # without pair terms, a product can stop at the last key that the mask lets through
        value_format = value_format._replace(paired=False)
    arguments = structs.Attention(
        q=heads(q),
        k=heads(k),
        v=heads(v),
        mask=heads(masking.get("mask")),
        starts=heads(masking.get("starts")),
        ends=heads(masking.get("ends")),
        sinks=heads(masking.get("sinks")),
        out=heads(planner.result(call.outputs[0], order=(0, 2, 1, 3))),  # the heads are about to be joined
        partials=_partials(planner, q, v),
        batch=batch,
        key_heads=key_heads,
        group=group_size(q.shape[1], key_heads),
        queries=q.shape[2],
        scale=op.scale,
        softcap=op.softcap,
        nan_to_zero=op.nan_to_zero,
        blind_to_zero=op.blind_to_zero,
        keys=key_format.panels(depth, keys),
        values=value_format.panels(0, v.shape[3]),  # the kernel packs them a block of keys at a time
    )
    planner.emit("attention", arguments)


def lower_update_cache(planner: CpuPlanner, op: UpdateCache, call: Call) -> None:
    past, added = (planner.with_rows(value, value.shape[3]) for value in call.inputs[:2])
    starts = planner.tensor(call.inputs[2]).broadcast_to(past.shape[:1])
    arguments = structs.UpdateCache(
        past=heads(past),
        added=heads(added),
        out=heads(updated_cache(planner, op, call)),
        starts=starts,
        starts_stride=starts.strides[0],
        in_place=op.in_place,
        batch=past.shape[0],
        heads=past.shape[1],
        past_tokens=past.shape[2],
        added_tokens=added.shape[2],
        length=op.length,
        token_bytes=past.shape[3] * past.dtype.itemsize,
    )
    planner.emit("update cache", arguments)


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
