"""Attention and rotary position embedding, on tensors of shape (batch, heads, tokens, features)."""

from dataclasses import dataclass

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops.formulas import isnan, where
from graphexec.ops.movement import concatenate
from graphexec.ops.norms import softmax
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.views import broadcast_to, expand_dims, narrow, reshape, swapaxes


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q @ k.T + mask) @ v, where consecutive query heads share a key and value head.

    The mask is additive and optional, and broadcasts to (batch, heads, queries, keys).
    """

    scale: float
    nan_to_zero: bool = False  # weights that are NaN, as those of a query with every key masked, count as 0

    def infer(self, q: Value, k: Value, v: Value, *mask: Value) -> TensorType:
        fits = q.ndim == k.ndim == v.ndim == 4 and size.same_shape(k.shape[:3], v.shape[:3])
        fits = fits and size.equal(group_size(q.shape[1], k.shape[1]) * k.shape[1], q.shape[1])
        if not (fits and size.same_shape(q.shape[::3], k.shape[::3])):
            raise ShapeError(f"attention: queries {q.shape}, keys {k.shape} and values {v.shape} do not fit")
        scores = (*q.shape[:3], k.shape[2])
        if mask and not size.same_shape(size.broadcast_shapes(scores, mask[0].shape), scores):
            raise ShapeError(f"attention: a mask of shape {mask[0].shape} does not fit scores of shape {scores}")
        return TensorType(require_one_dtype("attention", q, k, v, *mask), (*q.shape[:3], v.shape[3]))

    def expand(self, q: Value, k: Value, v: Value, *mask: Value) -> Value:
        scores = q @ swapaxes(repeat_heads(k, q.shape[1]), 2, 3) * self.scale
        weights = softmax(scores + mask[0] if mask else scores)
        if self.nan_to_zero:
            weights = where(isnan(weights), 0, weights)
        return weights @ repeat_heads(v, q.shape[1])


def group_size(heads: size.Dim, shared: size.Dim) -> size.Dim:
    """How many query heads share each key head, of which there may be none."""
    return 1 if shared == 0 else heads // shared


def repeat_heads(x: Value, heads: size.Dim) -> Value:
    batch, shared, tokens, features = x.shape
    repeated = broadcast_to(expand_dims(x, 2), (batch, shared, group_size(heads, shared), tokens, features))
    return reshape(repeated, (batch, heads, tokens, features))


@dataclass(frozen=True)
class Rotary(Op):
    """x * cos + (-second half, first half) * sin, on the last axis. `cos` and `sin` broadcast to `x`."""

    def infer(self, x: Value, cos: Value, sin: Value) -> TensorType:
        shape = size.broadcast_shapes(x.shape, cos.shape, sin.shape)
        if not (size.same_shape(shape, x.shape) and size.equal(x.shape[-1] % 2, 0)):
            raise ShapeError(f"rotary embedding: tables {cos.shape} and {sin.shape} do not fit shape {x.shape}")
        return TensorType(require_one_dtype("rotary embedding", x, cos, sin), x.shape)

    def expand(self, x: Value, cos: Value, sin: Value) -> Value:
        half = x.shape[-1] // 2
        return x * cos + concatenate([-narrow(x, -1, half, half), narrow(x, -1, 0, half)], -1) * sin
