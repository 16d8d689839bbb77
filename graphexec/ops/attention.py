"""Attention and rotary position embedding, on tensors of shape (batch, heads, tokens, features)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphexec.errors import DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT16, FLOAT32, INT64, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops import reductions
from graphexec.ops.formulas import isnan, tanh, where
from graphexec.ops.movement import concatenate, iota
from graphexec.ops.norms import softmax
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.views import broadcast_to, expand_dims, narrow, reshape, swapaxes

HIDING = -1e30  # in float32, a mask this low absorbs any score that is added to it


class Masking(NamedTuple):
    """Attention's optional operands. Each broadcasts to (batch, heads, queries, keys); only `mask` has keys."""

    mask: Value | None = None  # is added to the scores; at or below HIDING it replaces them, even NaN
    starts: Value | None = None  # int64: the first key that a query sees
    ends: Value | None = None  # int64: the key after the last that it sees
    sinks: Value | None = None  # the score of one more key, whose value is zero

    @property
    def given(self) -> dict[str, Value]:
        return {name: operand for name, operand in self._asdict().items() if operand is not None}


class Attention(Op):
    """softmax(scale * q @ k.T + mask) @ v, where consecutive query heads share a key and value head.

    Beside float32 queries, keys and values may be float16. Under any masking, kernels read no value of weight zero.
    """

    scale: float
    nan_to_zero: bool = False  # weights that are NaN count as 0
    blind_to_zero: bool = False  # a query whose scores are all -inf gives zeros
    softcap: float = 0  # if not 0, a scaled product s becomes softcap * tanh(s / softcap)
    optional: tuple[str, ...] = ("mask",)  # which of `Masking` the operands after the values are

    def masking(self, optional: Sequence[Value]) -> Masking:
        return Masking(**dict(zip(self.optional, optional, strict=False)))

    def infer(self, q: Value, k: Value, v: Value, *optional: Value) -> TensorType:
        fits = q.ndim == k.ndim == v.ndim == 4 and size.same_shape(k.shape[:3], v.shape[:3])
        fits = fits and size.equal(group_size(q.shape[1], k.shape[1]) * k.shape[1], q.shape[1])
        if not (fits and size.same_shape(q.shape[::3], k.shape[::3])):
            raise ShapeError(f"attention: queries {q.shape}, keys {k.shape} and values {v.shape} do not fit")
        for name, operand in self.masking(optional).given.items():
            scores = (*q.shape[:3], k.shape[2] if name == "mask" else 1)
            if not size.same_shape(size.broadcast_shapes(scores, operand.shape), scores):
                raise ShapeError(f"attention: a {name} of shape {operand.shape} does not fit scores of shape {scores}")
            if operand.dtype != (wanted := INT64 if name in ("starts", "ends") else q.dtype):
                raise DTypeError(f"attention: expected a {name} of {wanted}, got {operand.dtype}")
        if (q.dtype, k.dtype, v.dtype) != (FLOAT32, FLOAT16, FLOAT16):
            require_one_dtype("attention", q, k, v)
        return TensorType(q.dtype, (*q.shape[:3], v.shape[3]))

    def expand(self, q: Value, k: Value, v: Value, *optional: Value) -> Value:
        masking = self.masking(optional)
        weights = self.weights(masked(self.capped(self.products(q, k)), masking), masking.sinks)
        return weights @ repeat_heads(v.astype(q.dtype), q.shape[1])

    def products(self, q: Value, k: Value) -> Value:
        return q @ swapaxes(repeat_heads(k.astype(q.dtype), q.shape[1]), 2, 3) * self.scale

    def capped(self, products: Value) -> Value:
        return tanh(products / self.softcap) * self.softcap if self.softcap else products

    def weights(self, scores: Value, sinks: Value | None = None) -> Value:
        keys = scores.shape[3]
        if sinks is not None:
            scores = concatenate([scores, broadcast_to(sinks, (*scores.shape[:3], 1))], 3)
        if self.blind_to_zero:
            is_blind = reductions.max(scores, 3, keepdims=True) == -math.inf
            weights = where(is_blind, 0, softmax(where(is_blind, 0, scores)))  # no NaN reaches a gradient either
        else:
            weights = softmax(scores)
        return narrow(where(isnan(weights), 0, weights) if self.nan_to_zero else weights, 3, 0, keys)


def attention(q: Value, k: Value, v: Value, masking: Masking, scale: float, softcap: float = 0) -> Value:
    """A query that `masking` leaves no key gives zeros."""
    given = masking.given
    return Attention(scale, blind_to_zero=bool(given), softcap=softcap, optional=tuple(given))(q, k, v, *given.values())


def masked(scores: Value, masking: Masking) -> Value:
    keys = iota(scores.graph, scores.shape[3])
    if masking.mask is not None:
        scores = where(masking.mask <= HIDING, masking.mask, scores + masking.mask)
    if masking.starts is not None:
        scores = where(keys < masking.starts, -math.inf, scores)
    return scores if masking.ends is None else where(keys < masking.ends, scores, -math.inf)


def query_positions(q: Value, first: Value | size.Dim = 0) -> Value:
    """Each query's place among the keys, as `Masking` takes it."""
    return expand_dims(iota(q.graph, q.shape[-2]), 1) + first


def group_size(heads: size.Dim, shared: size.Dim) -> size.Dim:
    """How many query heads share each key head, of which there may be none."""
    return 1 if shared == 0 else heads // shared


def repeat_heads(x: Value, heads: size.Dim) -> Value:
    batch, shared, tokens, features = x.shape
    repeated = broadcast_to(expand_dims(x, 2), (batch, shared, group_size(heads, shared), tokens, features))
    return reshape(repeated, (batch, heads, tokens, features))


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
