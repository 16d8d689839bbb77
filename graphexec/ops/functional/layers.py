"""The layers and losses of torch.nn.functional that have no window."""

import math
from collections.abc import Sequence

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ops import reductions
from graphexec.ops.attention import Masking, attention, query_positions
from graphexec.ops.channel_norms import batch_moments
from graphexec.ops.formulas import not_equal, rsqrt, subtract, where
from graphexec.ops.functional.arithmetic import square
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.functional.spatial import per_channel
from graphexec.ops.matmul import matmul
from graphexec.ops.movement import take
from graphexec.ops.norms import LayerNorm, RMSNorm, RowOp, log_softmax
from graphexec.ops.operands import Operand, as_value, promote
from graphexec.ops.scatter import take_along_axis
from graphexec.ops.views import broadcast_to, expand_dims, moveaxis, reshape, squeeze


def linear(x: Operand, weight: Operand, bias: Operand = None) -> Value:
    """`weight` is of shape (outputs, inputs)."""
    x, weight = promote(x, weight)
    if not (x.ndim and weight.ndim in (1, 2) and size.equal(x.shape[-1], weight.shape[-1])):
        raise ShapeError(f"linear: weights of shape {weight.shape} do not fit shape {x.shape}")
    result = matmul(x, weight.T)
    return result if bias is None else result + bias


def embedding(indices: Operand, weight: Operand) -> Value:
    return take(weight, indices, 0)


def layer_norm(
    x: Value, normalized_shape: Dim | Sequence[Dim], weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Value:
    return _normalise(LayerNorm(eps), x, normalized_shape, weight, bias)


def rms_norm(x: Value, normalized_shape: Dim | Sequence[Dim], weight: Operand = None, eps: float = 2.0**-23) -> Value:
    return _normalise(RMSNorm(eps), x, normalized_shape, weight, None)


def _normalise(op: RowOp, x: Value, last_sizes: Dim | Sequence[Dim], weight: Operand, bias: Operand) -> Value:
    row = tuple(last_sizes) if isinstance(last_sizes, Sequence) else (last_sizes,)
    if not (row and size.same_shape(x.shape[-len(row) :], row)):
        raise ShapeError(f"{op.name}: shape {x.shape} does not end in {row}")
    result = reshape(op(flatten(x, -len(row))), x.shape)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


def batch_norm(
    x: Value,
    running_mean: Operand,
    running_var: Operand,
    weight: Operand = None,
    bias: Operand = None,
    training: bool = False,
    *,
    eps: float = 1e-5,
) -> Value:
    """In training the batch's own statistics are used, and the running ones are neither read nor updated."""
    if training:
        running_mean, running_var = (reshape(moment, -1) for moment in batch_moments(promote(x, floating=True)[0]))
    elif running_mean is None or running_var is None:
        raise ArgumentError("batch_norm needs running_mean and running_var, or training=True")
    scale = rsqrt(per_channel(running_var, x) + eps)
    scale = scale if weight is None else scale * per_channel(weight, x)
    result = (x - per_channel(running_mean, x)) * scale
    return result if bias is None else result + per_channel(bias, x)


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """A boolean mask is true where a query may look; any other is added. A query that sees no key gives zeros."""
    q, k, v = promote(query, key, value, floating=True)
    if not 2 <= q.ndim == k.ndim == v.ndim:
        raise ShapeError(f"attention: queries {q.shape}, keys {k.shape} and values {v.shape} do not fit")
    if q.ndim > 2 and not enable_gqa:
        size.broadcast_shapes(q.shape[:-2], k.shape[:-2])
    mask = None if attn_mask is None else as_value(q.graph, attn_mask)
    if mask is not None:
        mask = where(mask, as_value(q.graph, 0, q.dtype), -math.inf) if mask.dtype.kind == "b" else mask.astype(q.dtype)
    if scale is None and isinstance(q.shape[-1], int):
        scale = max(q.shape[-1], 1) ** -0.5
    elif scale is None:
        q = q * rsqrt(as_value(q.graph, q.shape[-1], q.dtype))
        scale = 1.0
    batch = size.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    if mask is not None and mask.ndim > 3 and len(batch) > 1:
        mask = _with_one_batch_axis(mask, batch)
    queries, keys, values = (_with_one_batch_axis(operand, batch) for operand in (q, k, v))
    result = attention(queries, keys, values, Masking(mask, ends=query_positions(q, 1) if is_causal else None), scale)
    return reshape(result, (*batch, *q.shape[-3:-1], v.shape[-1]))


def _with_one_batch_axis(x: Value, batch: size.Shape) -> Value:
    heads = (1, *x.shape)[-3:]
    return reshape(broadcast_to(x, (*batch, *x.shape[-3:])), (size.product(batch), *heads))


def cross_entropy(logits: Value, target: Operand, *, ignore_index: int = -100, reduction: str = "mean") -> Value:
    """Classes lie along axis 1, or the only axis. `target` holds class indices, or probabilities like `logits`."""
    axis = min(1, logits.ndim - 1)
    logs = log_softmax(logits, axis)
    scores = moveaxis(logs, axis, -1)
    target = as_value(logits.graph, target)
    hard = target.dtype.kind in "iu"
    if not size.same_shape(target.shape, scores.shape[:-1] if hard else logits.shape):
        raise ShapeError(f"cross_entropy: targets of shape {target.shape} do not fit logits of shape {logits.shape}")
    if not hard:
        return _reduced(-reductions.sum(scores * moveaxis(target, axis, -1).astype(scores.dtype), -1), reduction)
    counts = not_equal(target.astype(INT64), ignore_index)
    classes = expand_dims(where(counts, target, 0), axis)
    losses = -where(counts, squeeze(take_along_axis(logs, classes, axis), axis), 0)
    return reductions.sum(losses) / reductions.sum(counts) if reduction == "mean" else _reduced(losses, reduction)


def mse_loss(x: Operand, target: Operand, *, reduction: str = "mean") -> Value:
    return _reduced(square(subtract(x, target)), reduction)


def _reduced(losses: Value, reduction: str) -> Value:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f'reduction is "mean", "sum" or "none", got {reduction!r}')
    return losses if reduction == "none" else reductions.reduce("mean" if reduction == "mean" else "sum", losses)
