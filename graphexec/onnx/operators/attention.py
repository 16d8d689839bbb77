"""Attention and rotary embedding, and the parts that their many spellings share."""

from __future__ import annotations

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import INT64, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.file.document import Node
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import Subgraph, operator
from graphexec.ops.attention import Attention, Masking, Rotary, attention, masked, query_positions, repeat_heads
from graphexec.ops.formulas import minimum, where
from graphexec.ops.functional.arranging import stack
from graphexec.ops.movement import concatenate, pad_axis, take
from graphexec.ops.norms import softmax
from graphexec.ops.views import BEYOND_ANY_SIZE, expand_dims, reshape, swapaxes


def split_heads(x: Value, heads: Dim) -> Value:
    """(batch, tokens, heads * features) as (batch, heads, tokens, features), unless it is that already."""
    return x if x.ndim == 4 else swapaxes(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def merge_heads(x: Value) -> Value:
    return reshape(swapaxes(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def is_blank(past: Value) -> bool:
    """Whether a cache has neither tokens nor features, as when a stream starts one whose width is not declared."""
    return past.ndim == 4 and size.equal(past.shape[3], 0) and size.equal(past.shape[2], 0)


def after_past(past: Value | None, new: Value) -> Value:
    return new if past is None or is_blank(past) else concatenate([past, new], 2)


def bias_keeping(kept: Value, like: Value, penalty: float = -np.inf) -> Value:
    return where(kept, like.graph.constant(0, widen_float(like).dtype), penalty)


def scale_for(q: Value, scale: float | None) -> float:
    return scale or size.specialise(q.shape[-1]) ** -0.5


def attend(q: Value, k: Value, v: Value, masking: Masking, scale: float | None, softcap: float = 0) -> Value:
    """Narrow floats are widened for it."""
    masking = Masking(**{name: widen_float(operand) for name, operand in masking.given.items()})
    queries, keys, values = (widen_float(x.astype(q.dtype)) for x in (q, k, v))
    return attention(queries, keys, values, masking, scale_for(q, scale), softcap).astype(q.dtype)


def _additive(mask: Value, q: Value, keys: Dim) -> Value:
    """The keys that a short mask leaves out are hidden."""
    bias = bias_keeping(mask, q) if mask.dtype.kind == "b" else widen_float(mask.astype(q.dtype))
    if bias.ndim and size.less(bias.shape[-1], keys):
        return pad_axis(bias, bias.ndim - 1, 0, keys - bias.shape[-1], -np.inf)
    return bias


def _score_output(q: Value, k: Value, masking: Masking, op: Attention, mode: int) -> Value:
    products = op.products(widen_float(q), widen_float(k))
    scores = masked(op.capped(products), masking)
    return {0: products, 1: op.capped(products), 2: scores, 3: op.weights(scores)}[mode].astype(q.dtype)


@operator("Attention")
def standard_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
    node: Node,
) -> tuple[Value, ...]:
    queries = split_heads(q, q_num_heads)
    keys = after_past(past_k, split_heads(k, kv_num_heads))
    values = after_past(past_v, split_heads(v, kv_num_heads))
    ends = None if lengths is None else reshape(lengths.astype(INT64), (-1, 1, 1, 1))
    if past_k is not None:
        positions = query_positions(queries, past_k.shape[2])
    else:
        positions = query_positions(queries, 0 if ends is None else ends - queries.shape[2])
    if is_causal or right_window_size >= 0:
        horizon = positions + (1 if is_causal else 1 + min(right_window_size, BEYOND_ANY_SIZE))
        ends = horizon if ends is None else minimum(ends, horizon)
    starts = positions - min(left_window_size, BEYOND_ANY_SIZE) if left_window_size >= 0 else None
    masking = Masking(None if mask is None else _additive(mask, q, keys.shape[2]), starts, ends)
    y = attend(queries, keys, values, masking, scale, softcap)
    results = y if q.ndim == 4 else merge_heads(y), keys, values
    if not any(node.outputs[3:]):
        return results
    op = Attention(scale_for(queries, scale), blind_to_zero=True, softcap=softcap)
    return *results, _score_output(queries, keys, masking, op, qk_matmul_output_mode)


@operator("ai.onnx.preview.FlexAttention")
def flex_attention(
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
    softmax_precision: int = 0,
) -> Value:
    dtype = dtype_of(softmax_precision) if softmax_precision else widen_float(q).dtype
    scores = (widen_float(q) @ swapaxes(repeat_heads(k, q.shape[1]), 2, 3) * scale_for(q, scale)).astype(dtype)
    weights = softmax(score_mod(scores)[0] if score_mod else scores)
    return ((prob_mod(weights)[0] if prob_mod else weights) @ repeat_heads(v, q.shape[1])).astype(q.dtype)


def rotate(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """`x` is split into heads, and the tables are (batch, tokens, pairs). Features beyond the pairs stay."""
    width = 2 * cos.shape[-1]
    turned = x[..., :width]
    cos = expand_dims(cos, 1)
    sin = expand_dims(sin, 1)
    if interleaved:
        even, odd = turned[..., ::2], turned[..., 1::2]
        turned = reshape(stack([even * cos - odd * sin, even * sin + odd * cos], -1), turned.shape)
    else:
        turned = Rotary()(turned, concatenate([cos, cos], -1), concatenate([sin, sin], -1))
    return concatenate([turned, x[..., width:]], -1)


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: Dim = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    cos, sin = ((table if positions is None else take(table, positions, 0))[..., :pairs] for table in (cos, sin))
    y = rotate(heads, cos, sin, interleaved)
    return y if x.ndim == 4 else merge_heads(y)
