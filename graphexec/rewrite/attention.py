"""Recognise attention: from the product with the values, back through the softmax to the product with the keys."""

import math
from typing import NamedTuple

from graphexec.ir.dtypes import FLOAT16, FLOAT32, DType, is_narrow_float, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Input
from graphexec.ir.size import Shape, product
from graphexec.ops import formulas
from graphexec.ops.attention import HIDING, Attention
from graphexec.ops.elementwise import astype, cast, formula_of
from graphexec.ops.kv_cache import UpdateCache
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat
from graphexec.ops.norms import Softmax
from graphexec.ops.views import Reshape, View, narrow, reshape, select, swapaxes
from graphexec.rewrite.engine import Rules, base_of, is_shared
from graphexec.rewrite.patterns import Pattern, factors
from graphexec.rewrite.shapes import keeps_matrices, reshape_operand, unbroadcast, widened, with_rank

rules = Rules()

_MOST_STEPS = 10  # between the two products; bounds the search
_ON_SCORES = {
    formulas.add,
    formulas.subtract,
    formulas.multiply,
    formulas.divide,
    formulas.where,
    formulas.maximum,
    formulas.tanh,
}
_NAN_GUARD = Pattern(lambda x: formulas.where(formulas.isnan(x), 0, x))


class Scores(NamedTuple):
    """cap(scale * product) + mask, where the product of queries and keys may have its leading axes reshaped."""

    product: Value
    scale: float = 1.0
    softcap: float = 0
    mask: Value | None = None
    fill: float = -math.inf  # the highest of those that a `where` has selected, which must go on hiding scores


@rules.on(MatMul)
def recognise_attention(op: MatMul, result: Value, weights: Value, v: Value) -> Value | None:
    softmax = _unwrapped(weights, v.dtype)
    guard = next(_NAN_GUARD.matches(softmax), None)
    softmax = _unwrapped(guard["x"], v.dtype) if guard else softmax
    if softmax.op != Softmax() or weights.shape[:-1] != result.shape[:-1]:
        return None
    if is_shared(weights) or (is_shared(softmax) and not guard):
        return None  # the weights would be computed twice
    scores = _scores(softmax.node.inputs[0], v.dtype, _MOST_STEPS)
    if scores is None or scores.product.dtype != v.dtype:
        return None
    (q, q_scale), (keys, k_scale) = map(_unscaled, scores.product.node.inputs)
    if keys.data or v.data:
        return None  # dense layers, whose weights are better packed
    frame = _batch_and_heads(q, scores.product.shape[:-2])
    q = _in_frame(q, scores.product, frame)
    k, v = _unrepeated(_in_frame(swapaxes(keys, -1, -2), scores.product, frame), _in_frame(v, result, frame))
    operands = [q, k, v]
    if scores.mask is not None:
        mask = reshape_operand(scores.mask, softmax.shape, (*frame, *softmax.shape[-2:]))
        operands.append(with_rank(unbroadcast(mask), 4))
    dtype = v.dtype if operands[-1].dtype == v.dtype else FLOAT32  # a half-precision model may mask in float32
    attention = Attention(scores.scale * q_scale * k_scale, nan_to_zero=guard is not None, softcap=scores.softcap)
    return reshape(astype(attention(*(astype(x, dtype) for x in operands)), v.dtype), result.shape)


@rules.on(Attention)
def read_float16_caches(op: Attention, result: Value, q: Value, k: Value, v: Value, *optional: Value) -> Value | None:
    """Kernels widen them as they read, so that no step makes a float32 copy."""
    keys, values = _float16_cache(k), _float16_cache(v)
    if keys is None or values is None or q.dtype != k.dtype or q.dtype not in (FLOAT16, FLOAT32):
        return None
    return astype(op(widen_float(q), keys, values, *map(widen_float, optional)), result.dtype)


def _float16_cache(x: Value) -> Value | None:
    """`x` as float16, if it is such a cache or only widens one."""
    if x.dtype == FLOAT16:
        return x if isinstance(base_of(x).op, Input | Concat | UpdateCache) else None
    base = base_of(x)
    if formula_of(base) is not cast or base.node.inputs[0].dtype != FLOAT16:
        return None
    return _float16_cache(_with_base(x, base.node.inputs[0]))


def _with_base(x: Value, base: Value) -> Value:
    """The views and reshapes that made `x`, of another tensor."""
    return x.op(_with_base(x.node.inputs[0], base)) if isinstance(x.op, View | Reshape) else base


def _unwrapped(x: Value, dtype: DType) -> Value:
    """`x` before any change of precision or of its leading axes."""
    while _changes_precision(x, dtype) or keeps_matrices(x):
        x = x.node.inputs[0]
    return x


def _changes_precision(x: Value, dtype: DType) -> bool:
    """Whether `x` converts between a model's narrow `dtype` and float32, as such models do around a softmax."""
    return formula_of(x) is cast and is_narrow_float(dtype) and {x.dtype, x.node.inputs[0].dtype} == {dtype, FLOAT32}


def _scores(x: Value, dtype: DType, steps: int) -> Scores | None:
    """`x` as scores in a model of `dtype`. Their mask broadcasts to `x`, and has the dtype of `x`."""
    if type(x.op) is MatMul:
        return Scores(x)
    if not steps or not (keeps_matrices(x) or _changes_precision(x, dtype) or formula_of(x) in _ON_SCORES):
        return None
    for index, operand in enumerate(x.node.inputs):
        if (operand.shape == x.shape or keeps_matrices(x)) and (inner := _scores(operand, dtype, steps - 1)):
            return _continued(inner, x, index)
    return None


def _continued(scores: Scores, x: Value, index: int) -> Scores | None:
    """`x` as scores, given that its operand `index` is `scores`."""
    formula = formula_of(x)
    operands = x.node.inputs
    mask = scores.mask
    if keeps_matrices(x):
        return scores if mask is None else scores._replace(mask=reshape_operand(mask, operands[0].shape, x.shape))
    if formula is cast:
        return scores if mask is None else scores._replace(mask=astype(mask, x.dtype))
    if formula is formulas.add or (formula is formulas.subtract and index == 0):
        term = operands[1 - index] if formula is formulas.add else -operands[1]
        return scores._replace(mask=term if mask is None else mask + term)
    if factor := _scale_of(x):
        if scores.fill * factor > HIDING:
            return None
        scale, softcap, fill = (number * factor for number in (scores.scale, scores.softcap, scores.fill))
        return Scores(scores.product, scale, softcap, _times(mask, factor), fill)
    if formula is formulas.tanh and mask is None and not scores.softcap:
        return scores._replace(softcap=1)
    if formula is formulas.where and index > 0 and _absorbs(operands[3 - index]):
        choices = list(operands)
        choices[index] = x.graph.constant(0, x.dtype) if mask is None else mask
        return scores._replace(mask=formulas.where(*choices), fill=max(scores.fill, operands[3 - index].scalar))
    if formula is formulas.maximum and _absorbs(operands[1]):
        floor = max(scores.fill, operands[1].scalar)
        return scores if mask is None else scores._replace(mask=formulas.maximum(mask, operands[1]), fill=floor)
    return None


def _times(mask: Value | None, factor: float) -> Value | None:
    return None if mask is None else mask * factor


def _absorbs(fill: Value) -> bool:
    return fill.scalar is not None and fill.scalar <= HIDING


def _scale_of(x: Value) -> float | None:
    """The positive, finite constant by which `x` multiplies its first operand."""
    pair = factors(x)
    scale = pair[1].scalar if pair else None
    return scale if scale is not None and 0 < scale < math.inf else None


def _unscaled(x: Value) -> tuple[Value, float]:
    """`x` without a constant factor, which may lie under views, and that factor."""
    base = base_of(x)
    scale = _scale_of(base)
    return (x, 1.0) if scale is None or is_shared(base) else (_with_base(x, base.node.inputs[0]), scale)


def _batch_and_heads(q: Value, leading: Shape) -> Shape:
    """The leading axes of the scores as two. Where a model has merged the two, the queries show how."""
    if len(leading) == 1 and q.shape[:-2] == leading and keeps_matrices(q) and q.node.inputs[0].ndim == 4:
        return q.node.inputs[0].shape[:2]
    return (product(leading[:-1]), product(leading[-1:]))


def _in_frame(operand: Value, result: Value, frame: Shape) -> Value:
    """An operand of the product `result`, with `frame` for its leading axes."""
    matrix = operand.shape[-2:]
    return reshape(widened(operand, result.shape[:-2] + matrix), frame + matrix)


def _unrepeated(k: Value, v: Value) -> tuple[Value, Value]:
    """Keys and values with each head once, if both repeat theirs alike."""
    distinct = _distinct_heads(k), _distinct_heads(v)
    return distinct if distinct[0].shape[1] == distinct[1].shape[1] else (k, v)


def _distinct_heads(x: Value) -> Value:
    if isinstance(x.op, View) and x.op.walks[1].source is None and x.shape[1] != 0:
        return narrow(x, 1, 0, 1)
    if not keeps_matrices(x) or not isinstance(view := (grouped := x.node.inputs[0]).op, View) or grouped.ndim < 4:
        return x
    repeats = view.walks[-3]
    if repeats.source is not None or not isinstance(repeats.length, int) or not isinstance(x.shape[1], int):
        return x
    if repeats.length == 0 or x.shape[1] % repeats.length:
        return x
    return reshape(select(grouped, grouped.ndim - 3, 0), (x.shape[0], x.shape[1] // repeats.length, *x.shape[2:]))
