"""Move transposes and reshapes past the ops that read them, until they cancel or reach an op that minds.

Convolutions are channels-last, so a channels-first model has a transpose on both sides of each. Sinking
the one after a convolution brings it to the one before the next, and leaves post-ops next to their head.
"""

from graphexec.ir.graph import Value
from graphexec.ir.op import Input, Op
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.movement import Concat
from graphexec.ops.views import Reshape, View, reshape, transpose
from graphexec.rewrite.engine import Rules, base_of, latest
from graphexec.rewrite.shapes import axis_order, inverse_order, reshape_operand, with_rank

rules = Rules()


@rules.on(Elementwise)
def sink_past_elementwise(op: Elementwise, result: Value, *operands: Value) -> Value | None:
    """Work in the layout of the operand that is computed last, since that is the one to fuse with."""
    full = [x for x in operands if x.shape == result.shape]
    if not full:
        return None
    leader = latest(full)
    if order := axis_order(leader):
        return _in_source_order(op, order, [with_rank(x, result.ndim) if x.ndim else x for x in operands])
    if not isinstance(leader.op, Reshape) or _may_copy(leader):
        return None
    shape = leader.node.inputs[0].shape
    reshaped = [reshape_operand(x, result.shape, shape) for x in operands]
    if any(_may_copy(new) or new.size != old.size for new, old in zip(reshaped, operands, strict=True)):
        return None
    return reshape(op(*reshaped), result.shape)


@rules.on(Op)
def sink_transpose(op: Op, result: Value, *operands: Value) -> Value | None:
    """For each op that defines `permuted`."""
    if type(op).permuted is Op.permuted or result.ndim != operands[0].ndim:
        return None
    leader = operands[0]
    if isinstance(op, Concat):
        if any(isinstance(base_of(part).op, Input) for part in operands):
            return None  # a cache that grows keeps the layout in which it comes and goes
        leader = latest(operands)
    order = axis_order(leader)
    permuted = op.permuted(order) if order else None
    return _in_source_order(permuted, order, list(operands)) if order and permuted else None


def _in_source_order(op: Op, order: tuple[int, ...], operands: list[Value]) -> Value:
    back = inverse_order(order)
    return transpose(op(*(transpose(x, back) if x.ndim == len(order) else x for x in operands)), order)


def _may_copy(x: Value) -> bool:
    return isinstance(x.op, Reshape) and isinstance(x.node.inputs[0].op, View)
