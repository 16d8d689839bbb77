"""ONNX Runtime's attention operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.file.document import Node
from graphexec.onnx.operators.attention import (
    after_past,
    attend,
    bias_keeping,
    merge_heads,
    rotary_embedding,
    rotate,
    scale_for,
    split_heads,
)
from graphexec.onnx.operators.microsoft import plus
from graphexec.onnx.operators.quantised import real
from graphexec.onnx.registry import operator, uses
from graphexec.ops.attention import repeat_heads
from graphexec.ops.formulas import maximum, tanh
from graphexec.ops.functional.arranging import split, stack, unstack
from graphexec.ops.functional.counting import tri
from graphexec.ops.movement import concatenate, iota, pad_constant, take
from graphexec.ops.norms import softmax
from graphexec.ops.scatter import scatter
from graphexec.ops.views import broadcast_to, expand_dims, reshape, swapaxes

_ROTARY_OR_SHARED_BUFFER = uses("do_rotary", "past_present_share_buffer")


def _unpadded(mask: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys are not padding, from a mask of them, or from each sequence's end and perhaps its start."""
    if mask.ndim == 1:
        bounds, positions = reshape(mask, (-1, batch, 1, 1, 1)), iota(mask.graph, keys)
        if size.equal(bounds.shape[0], 1):
            return positions < bounds[0]
        if size.equal(bounds.shape[0], 2):
            return (positions < bounds[0]) & (positions >= bounds[1])
    if mask.ndim not in (2, 3):
        raise ShapeError(f"a mask of shape {mask.shape} is not supported")
    return expand_dims(mask, (1, 2)[: 4 - mask.ndim]) > 0


def _attend_masked(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    mask_filter_value: float = -10000,
    scale: float = 0,
    unidirectional: int = 0,
) -> Value:
    queries, keys = q.shape[2], k.shape[2]
    biases = [] if bias is None else [bias]
    if mask is not None:
        biases.append(bias_keeping(_unpadded(mask, q.shape[0], keys), q, mask_filter_value))
    if unidirectional:
        biases.append(bias_keeping(tri(q.graph, queries, keys, keys - queries), q))
    return merge_heads(attend(q, k, v, biases, scale))


@operator("com.microsoft.Attention", lacks=_ROTARY_OR_SHARED_BUFFER)
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    rotary_embedding_dim: int = 0,
    outputs: int,
    **options: Any,
) -> tuple[Value, ...]:
    parts = split(plus(x @ weights, bias), np.cumsum(qkv_hidden_sizes[:2]).tolist() if qkv_hidden_sizes else 3, -1)
    q, k, v = (split_heads(part, num_heads) for part in parts)
    k, v = (k, v) if past is None else (after_past(past[0], k), after_past(past[1], v))
    y = _attend_masked(q, k, v, mask, attention_bias, **options)
    return (y,) if outputs == 1 else (y, stack([k, v]))


@operator("com.microsoft.QAttention", lacks=_ROTARY_OR_SHARED_BUFFER)
def quantised_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weights_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    past: Value | None = None,
    *,
    outputs: int,
    **options: Any,
) -> tuple[Value, ...]:
    operands = real(x, x_scale, x_zero), real(weights, weights_scale, weights_zero)
    return attention(*operands, bias, mask, past, outputs=outputs, **options)


def _beam_search(node: Node) -> dict[str, object]:
    return {**uses(past_sequence_length=8, cache_indirection=9)(node), "qk": any(node.outputs[3:])}


@operator("com.microsoft.MultiHeadAttention", lacks=_beam_search)
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> tuple[Value, ...]:
    parts = [part for part in (q, k, v) if part is not None]
    if parts[-1].ndim == 5:  # packed as (batch, tokens, heads, 2 or 3, features)
        parts[-1:] = [merge_heads(swapaxes(part, 1, 2)) for part in unstack(parts[-1], 3)]
    if bias is not None:
        shares = split(bias, [parts[0].shape[2], 2 * parts[0].shape[2]])
        parts = [part + share if part.ndim == 3 else part for part, share in zip(parts, shares, strict=True)]
    q, k, v = (split_heads(part, num_heads) for part in parts)
    k, v = after_past(past_k, k), after_past(past_v, v)
    return _attend_masked(q, k, v, mask, attention_bias, **options), k, v


def _packed_or_scaled(node: Node) -> dict[str, object]:
    return {**uses("is_packed_batching")(node), "scale": node.attributes.get("scale", 1) != 1}


@operator("com.microsoft.RotaryEmbedding", lacks=_packed_or_scaled)
def rotary(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    num_heads: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
    **options: Any,
) -> Value:
    if positions.ndim < 2:  # that of the first token
        positions = expand_dims(iota(x.graph, x.shape[-2]) + positions, 0)
    return rotary_embedding(x, cos, sin, positions, num_heads=num_heads or x.shape[-1] // (2 * cos.shape[1]), **options)


def _cached(past: Value | None, new: Value, places: Value, total: Dim) -> Value:
    """The cache with `new` written at `places`. One that is long enough already is a buffer, and keeps its size."""
    if past is None or size.equal(past.shape[2], 0):
        return new
    grown = pad_constant(past, [(0, 0), (0, 0), (0, size.maximum(total - past.shape[2], 0)), (0, 0)])
    return scatter(grown, 2, broadcast_to(expand_dims(places, (1, 3)), new.shape), new)


@operator("com.microsoft.GroupQueryAttention", lacks=uses("qk_output"))
def group_query_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    last_keys: Value,
    total: Dim,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
) -> tuple[Value, ...]:
    if k is None or v is None:
        q, k, v = split(split_heads(q, num_heads + 2 * kv_num_heads), [num_heads, num_heads + kv_num_heads], 1)
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    lengths, tokens = reshape(last_keys, (q.shape[0], 1)).astype(INT64) + 1, q.shape[2]
    places = maximum(lengths - tokens, 0) + iota(q.graph, tokens)  # a first prompt may be padded at its end
    if do_rotary and cos is not None and sin is not None:
        tables = [take(table, places if positions is None else positions, 0) for table in (cos, sin)]
        q, k = (rotate(part, tables[0], tables[1], rotary_interleaved) for part in (q, k))
    present = _cached(past_k, k, places, total), _cached(past_v, v, places, total)
    k, v = (cache[:, :, :total] for cache in present)

    ages = expand_dims(places, (1, 3)) - iota(q.graph, total)
    biases = [bias_keeping((ages >= 0) & (ages < local_window_size) if local_window_size > 0 else ages >= 0, q)]
    biases += [] if attention_bias is None else [attention_bias[..., :total]]
    if not softcap and head_sink is None and smooth_softmax != 1:
        return merge_heads(attend(q, k, v, biases, scale)), *present
    scores = q @ swapaxes(repeat_heads(k, num_heads), 2, 3) * scale_for(q, scale)
    scores = plus(tanh(scores / softcap) * softcap if softcap else scores, *biases)
    if head_sink is not None or smooth_softmax == 1:  # one more key, whose value is zero
        sink = q.graph.constant(0, q.dtype) if head_sink is None else reshape(head_sink, (-1, 1, 1))
        scores = concatenate([scores, broadcast_to(sink, (*scores.shape[:3], 1))], 3)
    return merge_heads(softmax(scores)[..., :total] @ repeat_heads(v, num_heads)).astype(q.dtype), *present
