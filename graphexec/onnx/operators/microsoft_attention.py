"""ONNX Runtime's attention operators, but for GroupQueryAttention."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.file.document import Node
from graphexec.onnx.operators.attention import (
    after_past,
    attend,
    bias_keeping,
    merge_heads,
    rotary_embedding,
    split_heads,
)
from graphexec.onnx.operators.microsoft import plus
from graphexec.onnx.operators.quantised import real
from graphexec.onnx.registry import operator, uses
from graphexec.ops.attention import Masking, query_positions
from graphexec.ops.functional.arranging import split, stack, unstack
from graphexec.ops.movement import iota
from graphexec.ops.views import expand_dims, reshape, swapaxes

_ROTARY_OR_SHARED_BUFFER = uses("do_rotary", "past_present_share_buffer")


def _unpadded(mask: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys are not padding, from a mask of them, or from each sequence's end and perhaps its start."""
    if mask.ndim == 1:
        bounds = reshape(mask, (-1, batch, 1, 1, 1))
        positions = iota(mask.graph, keys)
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
    if mask is not None:
        bias = plus(bias_keeping(_unpadded(mask, q.shape[0], k.shape[2]), q, mask_filter_value), bias)
    ends = query_positions(q, k.shape[2] - q.shape[2] + 1) if unidirectional else None
    return merge_heads(attend(q, k, v, Masking(bias, ends=ends), scale))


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
) -> tuple[Value | None, ...]:
    parts = [part for part in (q, k, v) if part is not None]
    if parts[-1].ndim == 5:  # packed as (batch, tokens, heads, 2 or 3, features)
        parts[-1:] = [merge_heads(swapaxes(part, 1, 2)) for part in unstack(parts[-1], 3)]
    if bias is not None:
        shares = split(bias, [parts[0].shape[2], 2 * parts[0].shape[2]])
        parts = [part + share if part.ndim == 3 else part for part, share in zip(parts, shares, strict=True)]
    q, k, v = (split_heads(part, num_heads) for part in parts)
    k, v = after_past(past_k, k), after_past(past_v, v)
    return _attend_masked(q, k, v, mask, attention_bias, **options), k, v, None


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
