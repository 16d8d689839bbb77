"""ONNX Runtime's GroupQueryAttention: rotary embedding, a KV cache and causal attention in one node."""

from __future__ import annotations

from typing import NamedTuple

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, INT64, UINT8, DType, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.operators.attention import (
    attend,
    is_blank,
    merge_heads,
    rotate,
    split_heads,
)
from graphexec.onnx.operators.norms import rms_normalization
from graphexec.onnx.registry import operator
from graphexec.ops.attention import Masking
from graphexec.ops.formulas import maximum, minimum
from graphexec.ops.functional.arranging import split
from graphexec.ops.kv_cache import UpdateCache
from graphexec.ops.movement import iota, take
from graphexec.ops.quantised import Quantize, quantize, unpack_bits
from graphexec.ops.scatter import take_along_axis
from graphexec.ops.views import broadcast_to, expand_dims, reshape


def _cached(past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    """The cache with `new` written from `starts`. One of `length` rows or more is a buffer, and keeps its size."""
    if past is None or is_blank(past):
        return new
    if size.equal(new.shape[2], 0):  # the cache is another layer's, which has added the tokens
        return past
    return UpdateCache(size.maximum(length, past.shape[2]))(past, new, reshape(starts, -1))


class _SlidingCache(NamedTuple):
    """A cache of a fixed capacity. When it overflows, all tokens that have left the window are evicted at once."""

    capacity: Dim
    window: int

    def evicted(self, lengths: Value) -> Value:
        """How many tokens are gone once there have been `lengths`. That is the position of the cache's first row."""
        at_once = self.capacity - self.window + 1
        return (maximum(lengths - self.capacity, 0) + (at_once - 1)) // at_once * at_once

    def kept(self, cache: Value, first_rows: Value) -> Value:
        rows = minimum(first_rows + iota(cache.graph, self.capacity), cache.shape[2] - 1)
        return take_along_axis(cache, expand_dims(rows, (1, 3)), 2)


def _window_sized(past: Value | None, new: Value, window: int) -> Value:
    """A sliding cache. One of no rows, as a stream starts with, is given the least capacity that serves."""
    if past is not None and window > 0 and size.equal(past.shape[2], 0):
        return broadcast_to(new.graph.constant(0, new.dtype), (*new.shape[:2], window, new.shape[3]))
    if past is None or window < 1 or size.less(past.shape[2], window):
        held = 0 if past is None else past.shape[2]
        raise ShapeError(f"sliding_window_cache needs a past that holds the window of {window} tokens, got {held}")
    return past


class _Quantisation(NamedTuple):
    """How a cache holds tokens: as int8 or float8, or in uint8 as two numbers of 4 bits that count from -8."""

    dtype: DType
    scale: Value  # for the tensor, or for each head and feature

    def _scale_for(self, heads: Dim) -> Value:
        return reshape(self.scale, () if self.scale.size == 1 else (heads, 1, -1))

    def stored(self, x: Value) -> Value:
        scale = self._scale_for(x.shape[1])
        if self.dtype != UINT8:
            return Quantize()(widen_float(x), scale, x.graph.constant(0, self.dtype))
        steps = minimum(quantize(widen_float(x), scale, 8), 15)
        return steps[..., ::2] + steps[..., 1::2] * 16

    def real(self, cache: Value) -> Value:
        steps = unpack_bits(cache, 4).astype(FLOAT32) - 8 if self.dtype == UINT8 else cache.astype(FLOAT32)
        return steps * self._scale_for(cache.shape[1])


def _quantisation(kind: str, past: Value | None, scale: Value | None) -> _Quantisation | None:
    if kind == "NONE":
        return None
    if past is None or scale is None:
        raise ShapeError("a quantised cache needs a past and its scales")
    return _Quantisation(past.dtype, scale)


@operator("com.microsoft.GroupQueryAttention", lacks=lambda node: {"qk_output": any(node.outputs[3:])})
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
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_lengths: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
    v_quant_type: str = "NONE",
) -> tuple[Value | None, ...]:
    if k is None or v is None:
        q, k, v = split(split_heads(q, num_heads + 2 * kv_num_heads), [num_heads, num_heads + kv_num_heads], 1)
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    if q_norm_weight is not None:
        q = rms_normalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        k = rms_normalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)

    tokens = q.shape[2]
    lengths = reshape(last_keys, (q.shape[0], 1)).astype(INT64) + 1
    added = tokens if query_lengths is None else reshape(query_lengths, lengths.shape).astype(INT64)
    past_lengths = maximum(lengths - added, 0)  # a first prompt may be padded at its end
    places = past_lengths + iota(q.graph, tokens)
    if do_rotary and cos is not None and sin is not None:
        if positions is not None and size.equal(tokens, total):  # of a first prompt, only the first element counts
            positions = places + reshape(positions, -1)[0]
        tables = [take(table, places if positions is None else positions, 0) for table in (cos, sin)]
        q = rotate(q, tables[0], tables[1], rotary_interleaved)
        k = k if size.equal(k.shape[2], 0) else rotate(k, tables[0], tables[1], rotary_interleaved)

    k_format = _quantisation(k_quant_type, past_k, k_scale)
    v_format = _quantisation(v_quant_type, past_v, v_scale)
    k = k_format.stored(k) if k_format else k
    v = v_format.stored(v) if v_format else v

    if sliding_window_cache:  # from here on, places count from the cache's first row
        past_k = _window_sized(past_k, k, local_window_size)
        past_v = _window_sized(past_v, v, local_window_size)
        sliding = _SlidingCache(past_k.shape[2], local_window_size)
        evicted = sliding.evicted(past_lengths if not size.equal(k.shape[2], 0) else lengths)
        places = places - evicted
        keys = size.minimum(total, sliding.capacity + k.shape[2])
        caches = _cached(past_k, k, past_lengths - evicted, keys), _cached(past_v, v, past_lengths - evicted, keys)
        present = tuple(sliding.kept(cache, sliding.evicted(lengths) - evicted) for cache in caches)
        if attention_bias is not None:
            columns = minimum(evicted + iota(q.graph, keys), attention_bias.shape[3] - 1)
            attention_bias = take_along_axis(attention_bias, expand_dims(columns, (1, 2)), 3)
    else:
        keys = total
        present = caches = _cached(past_k, k, past_lengths, keys), _cached(past_v, v, past_lengths, keys)
    k, v = (cache[:, :, :keys] for cache in caches)
    k = k_format.real(k) if k_format else k
    v = v_format.real(v) if v_format else v

    ends = expand_dims(places + 1 if causal else lengths, (1, 3))
    if head_sink is None and smooth_softmax == 1:
        head_sink = q.graph.constant(0, q.dtype)
    masking = Masking(
        mask=None if attention_bias is None else attention_bias[..., :keys],
        starts=ends - local_window_size if local_window_size > 0 else None,
        ends=ends,
        sinks=None if head_sink is None else reshape(head_sink, (-1, 1, 1)),
    )
    return merge_heads(attend(q, k, v, masking, scale, softcap)), *present, None
