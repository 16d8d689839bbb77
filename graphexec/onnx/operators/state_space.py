"""The layers of state-space and linear-attention models, which hand a state of fixed size from call to call."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.file.document import Node
from graphexec.onnx.operators.norms import rms_normalization
from graphexec.onnx.operators.windows import conv
from graphexec.onnx.registry import operator, uses
from graphexec.ops import formulas as f
from graphexec.ops.functional.arranging import flatten, repeat
from graphexec.ops.linear_attention import LinearAttention
from graphexec.ops.movement import concatenate
from graphexec.ops.views import broadcast_to, narrow, reshape

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "none": lambda x: x,
    "silu": f.silu,
    "swish": f.silu,
    "sigmoid": f.sigmoid,
}
_RULES = {  # whether each has a decay, and the delta rule
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


def _conv_lacks(node: Node) -> dict[str, object]:
    flags = uses("state_window", "state_update_capacity", "state_length", "input_channels", "input_channel_offset")
    return {
        **flags(node),
        "ndim": node.attributes.get("ndim", 1) != 1,
        "state_channels_last": node.attributes.get("state_channels_last", -1) != -1,
    }


@operator("CausalConvWithState")
@operator("com.microsoft.CausalConvWithState", lacks=_conv_lacks)
def causal_conv_with_state(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    state: Value | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> tuple[Value | None, ...]:
    time = 1 if channels_last else 2
    history = (weights.shape[2] - 1) * dilation
    state_shape = (*x.shape[:time], history, *x.shape[time + 1 :])
    if state is None:
        state = broadcast_to(x.graph.constant(0, x.dtype), state_shape)
    if not size.same_shape(state.shape, state_shape):
        raise ShapeError(f"expected a state of shape {state_shape}, got {state.shape}")
    joined = concatenate([state, x], time)
    present = narrow(joined, time, x.shape[time], history)
    if size.equal(x.shape[time], 0):
        return x, present, None
    signal = flatten(joined, 2).mT if channels_last else joined
    operands = [widen_float(operand) for operand in (signal, weights, bias) if operand is not None]
    y = _ACTIVATIONS[activation](conv(*operands, group=size.specialise(weights.shape[0]), dilations=[dilation]))
    return (reshape(y.mT, x.shape) if channels_last else y).astype(x.dtype), present, None


def _heads(x: Value, count: Dim) -> Value:
    return reshape(widen_float(x), (*x.shape[:2], count, x.shape[2] // count))


def _shared(x: Value, heads: int) -> Value:
    """With each head repeated for all those that share it."""
    return repeat(x, max(heads // size.specialise(x.shape[2]), 1), 2)


@operator("LinearAttention", "com.microsoft.LinearAttention", lacks=uses("state_window"))
def linear_attention(
    q: Value,
    k: Value,
    v: Value,
    past: Value | None = None,
    log_decay: Value | None = None,
    beta: Value | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    node: Node,
) -> tuple[Value | None, ...]:
    """A head has a state and values of its own. Neighbours may share their keys, and their queries or have several."""
    is_gated, is_delta = _RULES[update_rule]
    if (is_gated and log_decay is None) or (is_delta and beta is None):
        raise ArgumentError(f"the rule {update_rule!r} does not go with the decay and beta that are given")
    heads = v_num_heads or kv_num_heads
    if max(heads, q_num_heads) % min(heads, q_num_heads):
        raise ArgumentError(f"{q_num_heads} query heads and {heads} value heads do not fit")
    depth = size.specialise(q.shape[2]) // q_num_heads
    rows = (*q.shape[:2], heads)
    queries = reshape(_shared(_heads(q, q_num_heads), heads), (*rows, max(q_num_heads // heads, 1), depth))
    keys = _shared(_heads(k, k.shape[2] // depth), heads)
    values = _heads(v, heads)

    one = q.graph.constant(1, values.dtype)
    decay = f.exp(_heads(log_decay, heads)) if is_gated and log_decay is not None else one
    rate = widen_float(beta) if is_delta and beta is not None else one
    state = broadcast_to(one * 0, (rows[0], heads, depth, values.shape[3])) if past is None else widen_float(past)
    operands = [keys, values, broadcast_to(decay, (*rows, depth)), broadcast_to(rate, rows), state]
    y, present = q.graph.apply(LinearAttention(is_delta), [queries, *operands])
    y = flatten(y, 2) * (scale or depth**-0.5)
    state_dtype = q.dtype if past is None else past.dtype
    states = None
    if any(node.outputs[2:]):  # each token's, which is what the rows of the identity recall
        identity = broadcast_to(q.graph.constant(np.eye(depth, dtype=values.dtype)), (*rows, depth, depth))
        states = q.graph.apply(LinearAttention(is_delta), [identity, *operands])[0].astype(state_dtype)
    return y.astype(q.dtype), present.astype(state_dtype), states


@operator("com.microsoft.LinearAttentionGate")
def linear_attention_gate(
    a: Value, time_step_bias: Value, decay_scale: Value, b: Value | None = None
) -> tuple[Value | None, ...]:
    log_decay = decay_scale * f.softplus(widen_float(a) + time_step_bias)
    return log_decay.astype(a.dtype), None if b is None else f.sigmoid(b)


@operator("com.microsoft.GatedRMSNorm")
def gated_rms_norm(x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5) -> Value:
    heads = reshape(widen_float(x), (*x.shape[:-1], x.shape[-1] // scale.shape[0], scale.shape[0]))
    normalised = reshape(rms_normalization(heads, widen_float(scale), epsilon=epsilon), x.shape)
    return (normalised * _ACTIVATIONS[activation](widen_float(gate))).astype(x.dtype)


@operator("com.microsoft.GatedAdd")
def gated_add(x: Value, y: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    return x + y * (gate if gate_weight is None else f.sigmoid(gate @ gate_weight))
