"""Leave only ops that a device has kernels for: compute narrow floats as float32, and expand the rest."""

import dataclasses
from collections.abc import Callable

from graphexec.ir.dtypes import FLOAT32, is_narrow_float
from graphexec.ir.graph import Node, Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ops.attention import Attention, Rotary
from graphexec.ops.elementwise import Elementwise, astype
from graphexec.ops.fused import Fused
from graphexec.ops.norms import LayerNorm, RMSNorm, Softmax
from graphexec.rewrite.engine import Rules

Keeps = Callable[[Node], bool]


def has_usual_kernel(node: Node) -> bool:
    usual = isinstance(node.op, Softmax | LayerNorm | RMSNorm | Attention | Rotary | Elementwise)
    return usual and node.outputs[0].dtype == FLOAT32


def rules(keeps: Keeps) -> Rules:
    family = Rules()
    family.on(Op)(widen_narrow_floats)

    @family.on(Op)
    def expand_composite(op: Op, result: Value, *operands: Value) -> tuple[Value, ...] | None:
        if op.is_composite and (isinstance(op, Fused) or not keeps(result.node)):
            return as_tuple(op.expand(*operands))
        return None

    return family


def widen_narrow_floats(op: Op, result: Value, *operands: Value) -> Value | None:
    if not is_narrow_float(result.dtype) or any(x.dtype != result.dtype for x in operands):
        return None
    if isinstance(op, Elementwise) and op.is_composite:
        op = dataclasses.replace(op, dtype=FLOAT32)
    elif not (op.takes_post_ops or isinstance(op, Attention | Rotary)):
        return None
    return astype(op(*(astype(x, FLOAT32) for x in operands)), result.dtype)
