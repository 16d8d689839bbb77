"""The work in a step, counted from its shapes: products at two operations a term, and each operand moved once."""

import math
from collections.abc import Sequence

from graphexec.ir.graph import Node, Value
from graphexec.ir.size import sample
from graphexec.ops.attention import Attention
from graphexec.ops.fused import Fused
from graphexec.ops.matmul import BFloat16MatMul, MatMul
from graphexec.ops.movement import Take
from graphexec.ops.quantised import BlockMatMul, IntegerConv, IntegerMatMul, TakeBlockColumns
from graphexec.ops.rescaled import Requantised, Rescaled
from graphexec.ops.views import View
from graphexec.ops.windows import Conv
from graphexec.plan.lowering import Step


def flops(step: Step) -> int:
    return sum(map(_node_flops, (*step.nested, step.node)))


def _node_flops(node: Node) -> int:
    """0 for what is not a product, since memory sets its pace."""
    op = node.op.head if isinstance(node.op, Fused) else node.op
    results = math.prod(_shape(node.outputs[0]))
    op = op.product if isinstance(op, Rescaled | Requantised) else op
    if isinstance(op, MatMul | BFloat16MatMul | IntegerMatMul | BlockMatMul):
        return 2 * results * _shape(node.inputs[0])[-1]
    if isinstance(op, Conv | IntegerConv):
        return 2 * results * math.prod(_shape(node.inputs[1])[:-1])
    if isinstance(op, Attention):
        return 2 * (math.prod(_shape(node.inputs[0])) + results) * _shape(node.inputs[1])[2]
    return 0


def traffic(steps: Sequence[Step]) -> int:
    """The bytes that the steps of one node move. Constants count as they are packed."""
    node = steps[0].node
    written = sum(map(_stored_bytes, node.outputs))
    if isinstance(node.op, Take | TakeBlockColumns):
        return 2 * written
    packed = {buffer for step in steps for buffer in step.buffers if buffer.home == "resource"}
    nodes = (*steps[0].nested, node)
    operands = {value for part in nodes for value in part.inputs if not value.data and value.node not in nodes}
    return written + sum(map(_stored_bytes, operands)) + sum(sample(buffer.nbytes) for buffer in packed)


def _shape(value: Value) -> list[int]:
    return [sample(length) for length in value.shape]


def _stored_bytes(value: Value) -> int:
    stored = [value, *value.node.inputs] if isinstance(value.op, View) else [value]  # a view may broadcast
    return min(sample(part.type.nbytes) for part in stored)
