"""Attention and rotary embedding, and the parts that their many spellings share."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.file.document import Node
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.operators.expanded import expand
from graphexec.onnx.registry import Subgraph, operator
from graphexec.ops.attention import Attention, Rotary, repeat_heads
from graphexec.ops.formulas import where
from graphexec.ops.functional.arranging import stack
from graphexec.ops.functional.counting import tri
from graphexec.ops.movement import concatenate, take
from graphexec.ops.norms import softmax
from graphexec.ops.views import expand_dims, reshape, swapaxes


def split_heads(x: Value, heads: Dim) -> Value:
    """(batch, tokens, heads * features) as (batch, heads, tokens, features), unless it is that already."""
    return x if x.ndim == 4 else swapaxes(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def merge_heads(x: Value) -> Value:
    return reshape(swapaxes(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def after_past(past: Value | None, new: Value) -> Value:
    return new if past is None else concatenate([past, new], 2)


def bias_keeping(kept: Value, like: Value, penalty: float = -np.inf) -> Value:
    return where(kept, like.graph.constant(0, widen_float(like).dtype), penalty)


def scale_for(q: Value, scale: float | None) -> float:
    return scale or size.specialise(q.shape[-1]) ** -0.5


def attend(q: Value, k: Value, v: Value, biases: list[Value], scale: float | None, nan_to_zero: bool = False) -> Value:
    mask = [sum(map(widen_float, biases[1:]), widen_float(biases[0]))] if biases else []
    return Attention(scale_for(q, scale), nan_to_zero)(*map(widen_float, (q, k, v)), *mask).astype(q.dtype)


@operator("Attention")
def attention(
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
    q_num_heads: int = 0,
    scale: float | None = None,
    node: Node,
    **rare: Any,
) -> tuple[Value, ...]:
    keys, values = after_past(past_k, split_heads(k, kv_num_heads)), after_past(past_v, split_heads(v, kv_num_heads))
    usual = {"softcap": 0, "qk_matmul_output_mode": 0, "softmax_precision": 1}
    is_rare = any(value != usual.get(name, -1) for name, value in rare.items()) or any(node.outputs[3:])
    if is_rare or lengths is not None or (mask is not None and not size.equal(mask.shape[-1], keys.shape[2])):
        return expand(*(q, k, v, mask, past_k, past_v, lengths)[: len(node.inputs)], node=node)
    queries = split_heads(q, q_num_heads)
    biases = [] if mask is None else [bias_keeping(mask, q) if mask.dtype.kind == "b" else mask.astype(q.dtype)]
    if is_causal:
        seen = tri(q.graph, queries.shape[2], keys.shape[2], 0 if past_k is None else past_k.shape[2])
        biases.append(bias_keeping(seen, q))
    y = attend(queries, keys, values, biases, scale, nan_to_zero=mask is not None)
    return y if q.ndim == 4 else merge_heads(y), keys, values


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
    turned, cos, sin = x[..., :width], expand_dims(cos, 1), expand_dims(sin, 1)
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
