"""How the gradient of each op's result gives those of its operands, as graph code.

A composite op with no rule is differentiated through its expansion.
"""

from collections.abc import Callable, Mapping
from typing import TypeVar

from graphexec.errors import UnsupportedError
from graphexec.ir import size
from graphexec.ir.dtypes import is_float
from graphexec.ir.graph import Node, Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ir.size import Dim, Shape
from graphexec.ops import reductions
from graphexec.ops.backward.conv import ConvWeightGradient, conv_transpose
from graphexec.ops.backward.derivatives import DERIVATIVES, Gradients
from graphexec.ops.backward.pool import pool_gradient
from graphexec.ops.backward.rnn import KeptRecurrence, NotedRecurrence, is_usual, recurrence_gradients
from graphexec.ops.channel_norms import GroupMoments
from graphexec.ops.elementwise import Elementwise, formula_of
from graphexec.ops.formulas import equal, multiply, negative, where
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.functional.counting import zeros_like
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Pad, Take, iota, pad_constant
from graphexec.ops.nchw_norms import NchwNorm, NchwNormGradient
from graphexec.ops.norms import LayerNorm, RMSNorm, RowGradient, Softmax
from graphexec.ops.ordering import Accumulate, TopK, cumprod, cumsum
from graphexec.ops.reductions import Reduce
from graphexec.ops.resample import Blend, Pick, Spread
from graphexec.ops.rnn import CELLS, Recurrence
from graphexec.ops.scatter import Scatter, TakeAlong, scatter, scatter_slices
from graphexec.ops.views import Reshape, View, broadcast_to, expand_dims, flip, narrow, reshape, transpose
from graphexec.ops.windows import Conv, Pool

Rule = TypeVar("Rule", bound=Callable[..., Gradients])
_RULES: dict[type[Op], Callable[..., Gradients]] = {}


def _rule(op: type[Op]) -> Callable[[Rule], Rule]:
    """A rule takes the op, the gradient of each result that is a float, its results and its operands."""

    def register(rule: Rule) -> Rule:
        _RULES[op] = rule
        return rule

    return register


def has_rule(node: Node) -> bool:
    if isinstance(node.op, Recurrence):
        return is_usual(node.op, *node.inputs[2:4])
    return node.op.formula in DERIVATIVES if isinstance(node.op, Elementwise) else type(node.op) in _RULES


def pull_back(node: Node, known: Mapping[Value, Value]) -> list[tuple[Value, Value]]:
    """Each operand that has a gradient, with that gradient in its own shape, from those `known` of the results."""
    if not has_rule(node):
        raise UnsupportedError(f"{node.op.name} has no gradient")
    upstream = [known[y] if y in known else zeros_like(y) for y in node.outputs if is_float(y.dtype)]
    gradients = as_tuple(_RULES[type(node.op)](node.op, *upstream, *node.outputs, *node.inputs))
    return [(x, _summed_to(g, x.shape)) for x, g in zip(node.inputs, gradients, strict=False) if g is not None]


def _summed_to(g: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape`."""
    padded = (1,) * (g.ndim - len(shape)) + shape
    axes = [axis for axis, (n, own) in enumerate(zip(g.shape, padded, strict=True)) if not size.equal(n, own)]
    return reshape(_sum(g, axes), shape)


def _sum(g: Value, axes: list[int]) -> Value:
    """A sign, or a factor that is the same along `axes`, is applied after the sum, which gradients can then share."""
    if axes and formula_of(g) is negative:
        return -_sum(g.node.inputs[0], axes)
    if axes and formula_of(g) is multiply:
        terms, factor = g.node.inputs
        padded = (1,) * (g.ndim - factor.ndim) + factor.shape
        if factor.ndim and terms.shape == g.shape and all(padded[axis] == 1 for axis in axes):
            return _sum(terms, axes) * factor
    return reductions.sum(g, axes, keepdims=True)


@_rule(Elementwise)
def _elementwise(op: Elementwise, g: Value, y: Value, *operands: Value) -> Gradients:
    return DERIVATIVES[op.formula](g, y, *operands)


@_rule(Reshape)
def _reshape(op: Reshape, g: Value, y: Value, x: Value) -> Gradients:
    return reshape(g, x.shape)


@_rule(View)
def _view(op: View, g: Value, y: Value, x: Value) -> Gradients:
    if any(size.equal(length, 0) for length in y.shape):  # it may then start outside `x`
        return zeros_like(x)
    g = reductions.sum(g, [axis for axis, walk in enumerate(op.walks) if walk.source is None])
    walks = {walk.source: walk for walk in op.walks if walk.source is not None}
    g = transpose(g, [list(walks).index(source) for source in sorted(walks)])
    g = reshape(g, [walks[axis].length if axis in walks else 1 for axis in range(x.ndim)])
    starts, steps = list(op.starts), [1] * x.ndim
    for axis, count in enumerate(g.shape):
        step = 1 if count == 1 else walks[axis].step
        if step < 0:
            g = flip(g, axis)
            starts[axis] += (count - 1) * step
        steps[axis] = abs(step)
    # Each element becomes a cell of zeros, a step wide. The last cell may overhang.
    phases = [start % step if isinstance(start, int) else 0 for start, step in zip(starts, steps, strict=True)]
    if max(steps, default=1) > 1:
        gaps = [gap for phase, step in zip(phases, steps, strict=True) for gap in ((0, 0), (phase, step - 1 - phase))]
        cells = pad_constant(reshape(g, [n for count in g.shape for n in (count, 1)]), gaps)
        g = reshape(cells, [count * step for count, step in zip(g.shape, steps, strict=True)])
    widths = []
    for axis, (start, phase, step) in enumerate(zip(starts, phases, steps, strict=True)):
        room = x.shape[axis] - start + phase
        if step > 1:
            g = narrow(g, axis, 0, size.minimum(room, g.shape[axis]))
        widths.append((start - phase, room - g.shape[axis]))
    return pad_constant(g, widths)


@_rule(Concat)
def _concat(op: Concat, g: Value, y: Value, *parts: Value) -> Gradients:
    gradients = []
    start: Dim = 0
    for part in parts:
        gradients.append(narrow(g, op.axis, start, part.shape[op.axis]))
        start += part.shape[op.axis]
    return tuple(gradients)


@_rule(Pad)
def _pad(op: Pad, g: Value, y: Value, x: Value, fill: Value) -> Gradients:
    inside = g
    for axis, (before, _) in enumerate(op.widths):
        inside = narrow(inside, axis, before, x.shape[axis])
    return inside, g * pad_constant(zeros_like(x), op.widths, 1)


@_rule(Take)
def _take(op: Take, g: Value, y: Value, x: Value, indices: Value) -> Gradients:
    return scatter_slices(zeros_like(x), op.axis, indices, g, "add")


@_rule(Pick)
def _pick(op: Pick, g: Value, y: Value, x: Value, *tables: Value) -> Gradients:
    columns = [expand_dims(positions, 1) for positions in tables]
    return _blend(Blend(op.axes), g, y, x, *columns, *((column * 0 + 1).astype(g.dtype) for column in columns))


@_rule(Blend)
def _blend(op: Blend, g: Value, y: Value, x: Value, *tables: Value) -> Gradients:
    return Spread(op.axes, tuple(x.shape[axis] for axis in op.axes))(g, *tables)


@_rule(TakeAlong)
def _take_along(op: TakeAlong, g: Value, y: Value, x: Value, indices: Value) -> Gradients:
    return scatter(zeros_like(x), op.axis, indices, g, "add")


@_rule(TopK)
def _topk(op: TopK, g: Value, y: Value, indices: Value, x: Value) -> Gradients:
    return scatter(zeros_like(x), -1, indices, g)


@_rule(Scatter)
def _scatter(op: Scatter, g: Value, y: Value, x: Value, indices: Value, updates: Value) -> Gradients:
    def read(source: Value) -> Value:
        return TakeAlong(op.axis)(source, indices)

    if op.combine == "add":
        return g, None, read(g)
    if op.combine == "none":  # of the updates to one element, only the last counts
        numbers = reshape(iota(g.graph, indices.size), indices.shape)
        last = scatter(zeros_like(x, numbers.dtype), op.axis, indices, numbers)
        return scatter(g, op.axis, indices, 0), None, where(equal(read(last), numbers), read(g), 0)
    if op.combine == "mul":
        zeros = scatter(_indicator(x, 0), op.axis, indices, _indicator(updates, 0), "add")
        product = g * op(_nonzero(x), indices, _nonzero(updates))
        return _others(product, zeros, x), None, _others(read(product), read(zeros), updates)
    kept, won = _indicator(x, y), _indicator(updates, read(y))
    share = g / scatter(kept, op.axis, indices, won, "add")
    return kept * share, None, won * read(share)


def _indicator(x: Value, other: Value | int) -> Value:
    return equal(x, other).astype(x.dtype)


def _nonzero(x: Value) -> Value:
    return where(equal(x, 0), 1, x)


def _others(product: Value, zeros: Value, factor: Value) -> Value:
    """The product of the other factors, from the product of those that are not 0 and the count of those that are."""
    return where(equal(zeros, _indicator(factor, 0)), product / _nonzero(factor), 0)


@_rule(Reduce)
def _reduce(op: Reduce, g: Value, y: Value, x: Value) -> Gradients:
    if op.kind == "prod":
        return _others(g * op(_nonzero(x)), reductions.sum(_indicator(x, 0), op.axes, keepdims=True), x)
    if op.kind in ("max", "min"):  # ties share equally
        winners = _indicator(x, y)
        return winners * (g / reductions.sum(winners, op.axes, keepdims=True))
    return broadcast_to(g if op.kind == "sum" else g / size.product(x.shape[axis] for axis in op.axes), x.shape)


@_rule(Accumulate)
def _accumulate(op: Accumulate, g: Value, y: Value, x: Value) -> Gradients:
    if op.kind == "sum":
        return cumsum(g, op.axis, reverse=True)
    # Before the first 0, divide the factor out. At it, leave it out. After it, nothing matters.
    is_zero = _indicator(x, 0)
    first_zero = equal(is_zero * cumsum(is_zero, op.axis), 1)
    without = cumprod(where(first_zero, 1, x), op.axis)
    at_zero = cumsum(g * without, op.axis, reverse=True)
    return where(first_zero, at_zero, cumsum(g * y, op.axis, reverse=True) / _nonzero(x))


@_rule(MatMul)
def _matmul(op: MatMul, g: Value, y: Value, a: Value, b: Value) -> Gradients:
    if b.ndim > 2:
        return g @ b.mT, a.mT @ g
    # One product over all the rows, not one for each batch and then a sum; and in the order in which b lies.
    rows, upstream = flatten(a, 0, -2), flatten(g, 0, -2)
    is_transposed = isinstance(b.op, View) and b.op.walks[1].source == 0
    return g @ b.T, (upstream.T @ rows).T if is_transposed else rows.T @ upstream


@_rule(Conv)
def _conv(op: Conv, g: Value, y: Value, x: Value, weights: Value) -> Gradients:
    backward_data = conv_transpose(g, weights, op.window, op.groups, space=x.shape[1:-1])
    return backward_data, ConvWeightGradient(op.window, op.groups)(x, g)


@_rule(Pool)
def _pool(op: Pool, g: Value, y: Value, x: Value) -> Gradients:
    return pool_gradient(op.kind, op.window, x, g)


@_rule(Recurrence)
def _recurrence(op: Recurrence, *values: Value) -> Gradients:
    results = 1 + CELLS[op.cell].states
    operands = values[2 * results :]
    notes, *_ = operands[0].graph.apply(NotedRecurrence(op), operands)
    return recurrence_gradients(op, notes, operands, values[:results])


@_rule(KeptRecurrence)
def _kept_recurrence(op: KeptRecurrence, *values: Value) -> Gradients:
    results = 1 + CELLS[op.forward.cell].states
    notes, *operands = values[2 * results :]
    return None, *recurrence_gradients(op.forward, notes, operands, values[:results])


@_rule(GroupMoments)
def _moments(op: GroupMoments, g_mean: Value, g_variance: Value, mean: Value, variance: Value, x: Value) -> Gradients:
    def for_each_element(g: Value) -> Value:
        grouped = reshape(g, (x.shape[0], op.groups, x.shape[-1] // op.groups))
        shared = broadcast_to(reductions.mean(grouped, -1, keepdims=True), grouped.shape)
        return reshape(shared, g.shape) / size.product(x.shape[1:-1])

    return (x - mean) * (2 * for_each_element(g_variance)) + for_each_element(g_mean)


@_rule(NchwNorm)
def _nchw_norm(op: NchwNorm, g: Value, y: Value, x: Value, gain: Value, offset: Value) -> Gradients:
    return x.graph.apply(NchwNormGradient(op), [g, x, gain])


@_rule(Softmax)
def _softmax(op: Softmax, g: Value, y: Value, x: Value) -> Gradients:
    return RowGradient(op)(g, y)


@_rule(RMSNorm)
@_rule(LayerNorm)
def _norm(op: RMSNorm | LayerNorm, g: Value, y: Value, x: Value) -> Gradients:
    if formula_of(g) is multiply and [factor.shape for factor in g.node.inputs] == [x.shape, x.shape[-1:]]:
        upstream, gain = g.node.inputs  # the norm's weight, which then takes no pass of its own
        return RowGradient(op)(upstream, x, gain)
    return RowGradient(op)(g, x)
