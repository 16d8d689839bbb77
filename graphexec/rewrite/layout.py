"""Move transposes and reshapes past the ops that read them, until they cancel or reach an op that minds.

Convolutions are NHWC, so an NCHW model has a transpose on both sides of each. Sinking
the one after a convolution brings it to the one before the next, and leaves post-ops next to their head.
"""

from collections import Counter
from collections.abc import Sequence

from graphexec.ir.dtypes import FLOAT32, is_narrow_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Input, Op
from graphexec.ir.size import Shape, less, product, sample
from graphexec.ops.channel_norms import GroupNorm
from graphexec.ops.elementwise import Elementwise, cast, formula_of
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Take
from graphexec.ops.norms import ColumnNorm, LayerNorm, RMSNorm, RowGradient, Softmax
from graphexec.ops.quantised import Dequantize, Quantize
from graphexec.ops.views import Reshape, View, reshape, transpose, view
from graphexec.rewrite.engine import Rules, base_of, is_shared, latest
from graphexec.rewrite.lanes import FEWEST_CHANNELS
from graphexec.rewrite.shapes import (
    axis_groups,
    axis_order,
    finest_shape,
    inverse_order,
    keeps_matrices,
    reshape_operand,
    with_rank,
)

_LONGEST_COLUMN = 1024  # a strip of longer ones would outgrow L2, and one running sum would round too much

rules = Rules()


@rules.on(Elementwise)
def sink_past_elementwise(op: Elementwise, result: Value, *operands: Value) -> Value | None:
    """Work in the layout of the operand that is computed last, since that is the one to fuse with."""
    full = [x for x in operands if x.shape == result.shape]
    if not full:
        return None
    leader = latest(full)
    if order := axis_order(leader):
        return _in_source_order(op, order, operands)
    if _may_copy(leader) and not (_is_shuffle(leader) and len(set(full)) == 1):
        return None
    return _in_source_shape(op, result, leader, operands) if isinstance(leader.op, Reshape) else None


def _in_source_shape(op: Elementwise, result: Value, leader: Value, operands: Sequence[Value]) -> Value | None:
    """Apply `op` in the shape that `leader` was reshaped from, if the other operands take that shape for free."""
    shape = leader.node.inputs[0].shape
    reshaped = [reshape_operand(x, result.shape, shape) for x in operands]
    if any(_may_copy(new) or new.size != old.size for new, old in zip(reshaped, operands, strict=True)):
        return None
    is_strided = any(isinstance(new.op, View) for new, old in zip(reshaped, operands, strict=True) if old is not leader)
    if is_strided and shape and sample(shape[-1]) < FEWEST_CHANNELS:
        return None  # the kernel would walk these short rows one by one
    return reshape(op(*reshaped), result.shape)


@rules.on(Take)
def sink_past_take(op: Take, result: Value, x: Value, indices: Value) -> Value | None:
    """The kernel would copy all of a transposed tensor, to take a part of it."""
    if (order := axis_order(x)) is None or indices.ndim != 1 or sample(result.size) >= sample(x.size):
        return None
    return transpose(Take(order[op.axis])(transpose(x, inverse_order(order)), indices), order)


@rules.on(Quantize, Dequantize)
def sink_past_quantisation(op: Quantize | Dequantize, result: Value, *operands: Value) -> Value | None:
    order = axis_order(operands[0])
    return _in_source_order(op, order, operands) if order and op.blocks is None else None


@rules.on(Concat)
def sink_past_concat(op: Concat, result: Value, *parts: Value) -> Value | None:
    """Join in the layout that most elements have."""
    if any(isinstance(base_of(part).op, Input) for part in parts):
        return None  # a cache that grows keeps the layout in which it comes and goes
    elements = Counter[tuple[int, ...] | None]({axis_order(latest(parts)): 1})
    for part in parts:
        elements[axis_order(part)] += sample(part.size)
    order = max(elements, key=elements.__getitem__)
    return _in_source_order(Concat(order[op.axis]), order, parts) if order else None


@rules.on(LayerNorm)
def sink_past_norm_over_time(op: LayerNorm, result: Value, x: Value) -> Value | None:
    """A norm of each channel of a signal that lies as NWC is an instance norm, which reads it where it is."""
    if axis_order(x) != (0, 2, 1) or x.dtype != FLOAT32 or sample(x.shape[1]) < FEWEST_CHANNELS:
        return None
    return transpose(GroupNorm(x.shape[1], op.epsilon).expand(transpose(x, (0, 2, 1))), (0, 2, 1))


@rules.on(MatMul)
def sink_past_dense_layer(op: MatMul, result: Value, x: Value, weights: Value) -> Value | None:
    """Rows in the order of memory are one matrix. With the batch second, each step in time would be another."""
    if (order := axis_order(x)) is None or order[-1] != x.ndim - 1 or weights.ndim != 2:
        return None
    return transpose(op(transpose(x, inverse_order(order)), weights), order)


@rules.on(MatMul)
def multiply_before_merging(op: MatMul, result: Value, *operands: Value) -> Value | None:
    """Merging heads with the batch, or repeating them, makes a copy. A product takes any number of leading axes."""
    if result.ndim == 2 or any(x.shape[:-2] != result.shape[:-2] for x in operands):
        return None
    for x in operands:
        stack = x.mT if axis_order(x) else x
        if _may_copy(stack) and keeps_matrices(stack) and (unmerged := stack.node.inputs[0]).ndim > x.ndim:
            return reshape(op(*(_with_leading(y, unmerged.shape[:-2]) for y in operands)), result.shape)
    return None


def _with_leading(x: Value, leading: Shape) -> Value:
    is_turned = isinstance(x.op, View) and keeps_matrices(x.mT)
    return reshape(x.mT, leading + x.mT.shape[-2:]).mT if is_turned else reshape(x, leading + x.shape[-2:])


@rules.on(Softmax, LayerNorm, RMSNorm)
def normalise_columns(op: Softmax | LayerNorm | RMSNorm, result: Value, x: Value) -> Value | None:
    """A norm along an axis that is not the last in memory needs no transpose."""
    order = axis_order(x)
    if not order or x.dtype != FLOAT32 or (is_shared(x) and not isinstance(op, Softmax)):
        return None
    source = transpose(x, inverse_order(order))
    axis = order[-1]
    columns = product(source.shape[axis + 1 :])
    if sample(columns) < FEWEST_CHANNELS or x.shape[-1] == 1 or less(_LONGEST_COLUMN, x.shape[-1]):
        return None
    stack = reshape(source, (product(source.shape[:axis]), source.shape[axis], columns))
    return transpose(reshape(ColumnNorm(op)(stack), source.shape), order)


@rules.on(Softmax, RowGradient)
def spell_out_softmax_of_columns(op: Softmax | RowGradient, result: Value, *operands: Value) -> Value | None:
    """Reductions and chains read any axis where it lies, which costs less than a transpose there and another back."""
    if isinstance(op, RowGradient) and not isinstance(op.forward, Softmax):
        return None
    order, *others = map(axis_order, operands)
    lies_across = order and order[-1] != result.ndim - 1 and others in ([], [order])
    return op.expand(*operands) if result.dtype == FLOAT32 and (lies_across or result.shape[-1] == 1) else None


@rules.on(RowGradient)
def spell_out_narrow_softmax_gradient(op: RowGradient, result: Value, *operands: Value) -> Value | None:
    """Reductions and chains read narrow floats as they lie too."""
    is_widened = all(formula_of(x) is cast and is_narrow_float(x.node.inputs[0].dtype) for x in operands)
    return op.expand(*operands) if is_widened and isinstance(op.forward, Softmax) else None


@rules.on(Op)
def sink_past_permutable(op: Op, result: Value, x: Value, *others: Value) -> Value | None:
    if (order := axis_order(x)) is None or (permuted := op.permuted(order)) is None:
        return None
    return transpose(permuted(transpose(x, inverse_order(order)), *others), order)


@rules.on(View)
def transpose_while_copying(op: View, result: Value, x: Value) -> Value | None:
    """Merging the axes of a view, as a channel shuffle does, makes a copy. That copy may as well be in this order."""
    if (order := axis_order(result)) is None or not _may_copy(x):
        return None
    source = x.node.inputs[0]
    if _keeps_long_rows(source):
        return None
    source = reshape(source, finest_shape(source.shape, x.shape))
    groups = axis_groups(source.shape, x.shape)
    if any(len(group.new) != 1 for group in groups) or not isinstance(source.op, View):
        return None
    merged = {group.new[0]: group.old for group in groups}
    axes = [part for axis in order for part in merged.get(axis, ())]
    axes += [axis for axis in range(source.ndim) if axis not in axes]
    copy = reshape(transpose(source, axes), [x.shape[axis] for axis in order])
    walks = [walk._replace(source=axis) for axis, walk in enumerate(op.walks)]
    return view(copy, walks, tuple(op.starts[axis] for axis in order))


def _in_source_order(op: Op, order: tuple[int, ...], operands: Sequence[Value]) -> Value:
    """Apply `op` to the operands as they were before a transpose by `order`, and transpose its result."""
    back = inverse_order(order)
    return transpose(op(*(transpose(with_rank(x, len(order)), back) if x.ndim else x for x in operands)), order)


def _keeps_long_rows(x: Value) -> bool:
    """Whether `x` is a view that copies at full speed as it is."""
    last = x.op.walks[-1] if isinstance(x.op, View) and x.ndim else None
    return last is not None and last.source == x.node.inputs[0].ndim - 1 and sample(last.length) >= FEWEST_CHANNELS


def _may_copy(x: Value) -> bool:
    return isinstance(x.op, Reshape) and isinstance(x.node.inputs[0].op, View)


def _is_shuffle(x: Value) -> bool:
    """Whether the reshape `x` copies a whole transposed tensor for one reader, as a pixel shuffle does."""
    transposed = x.node.inputs[0]
    return axis_order(transposed) is not None and x.size == base_of(x).size and not is_shared(x)
