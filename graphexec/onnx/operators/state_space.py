"""The layers of state-space and linear-attention models, which hand a state of fixed size from call to call."""

from __future__ import annotations

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, Array
from graphexec.ir.graph import Value
from graphexec.onnx.file.document import Node
from graphexec.onnx.registry import operator
from graphexec.ops.formulas import silu
from graphexec.ops.functional.spatial import conv
from graphexec.ops.movement import concatenate, pad_axis
from graphexec.ops.views import narrow

# Whether each takes a decay, and a beta
_UPDATE_RULES = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}


@operator("CausalConvWithState")
def causal_conv_with_state(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    dilation: int = 1,
    activation: str = "none",
) -> tuple[Value, Value]:
    _, channels, length = x.shape
    history = (weight.shape[2] - 1) * dilation
    if past is not None and not size.equal(past.shape[2], history):
        raise ShapeError(f"expected a past state of {history} samples, got shape {past.shape}")
    samples = pad_axis(x, 2, history, 0) if past is None else concatenate([past, x], 2)
    y = conv(samples, weight, bias, dilation=dilation, groups=size.specialise(channels))
    is_activated = {"none": False, "silu": True, "swish": True}[activation]
    return silu(y) if is_activated else y, narrow(samples, 2, length, history)


def _by_head(x: Array, heads: int) -> Array:
    """(batch, tokens, heads * width) as float32 of shape (tokens, batch, heads, width)."""
    return x.astype(FLOAT32).reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(0, 1)


@operator("LinearAttention", on_host=True)
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0,
    chunk_size: int = 64,
    node: Node,
) -> tuple[Array, Array, Array]:
    if (decay is not None, beta is not None) != _UPDATE_RULES[update_rule]:
        raise ArgumentError(f"the rule {update_rule!r} does not go with the decay and beta that are given")
    heads = v_num_heads or kv_num_heads
    output_heads = v_num_heads or q_num_heads
    if heads % kv_num_heads or q_num_heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise ArgumentError(f"{q_num_heads} query heads, {kv_num_heads} key heads and {heads} value heads do not fit")
    queries = _by_head(query, q_num_heads).repeat(output_heads // q_num_heads, 2)
    keys = _by_head(key, kv_num_heads).repeat(heads // kv_num_heads, 2)
    values = _by_head(value, heads)
    tokens, batch, _, depth = keys.shape
    width = values.shape[-1]
    queries = queries.reshape(tokens, batch, heads, output_heads // heads, depth)
    factors = None if decay is None else np.exp(_by_head(decay, heads))
    rates = None if beta is None else _by_head(beta, beta.shape[2])

    state_dtype = query.dtype if past is None else past.dtype
    state = np.zeros((batch, heads, depth, width), FLOAT32) if past is None else past.astype(FLOAT32)
    states = np.empty((batch, tokens if any(node.outputs[2:]) else 0, heads, depth, width), state_dtype)
    results = np.empty((*queries.shape[:-1], width), FLOAT32)
    for token in range(tokens):
        if factors is not None:
            state *= factors[token, ..., None]
        update = values[token]
        if rates is not None:
            update = rates[token] * (update - np.einsum("bhk,bhkv->bhv", keys[token], state))
        state += keys[token, ..., None] * update[..., None, :]
        results[token] = np.einsum("bhgk,bhkv->bhgv", queries[token], state)
        states[:, token : token + 1] = state[:, None]
    y = results.swapaxes(0, 1).reshape(batch, tokens, output_heads * width) * (scale or depth**-0.5)
    return y.astype(query.dtype), state.astype(state_dtype), states
