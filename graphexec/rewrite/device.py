"""Leave only ops that a device has kernels for: compute narrow floats as float32, and expand the rest."""

import dataclasses
from collections.abc import Callable

import numpy as np

from graphexec.ir.dtypes import FLOAT32, is_narrow_float
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ops.attention import Attention, Rotary
from graphexec.ops.elementwise import Elementwise, astype, cast, formula_of
from graphexec.ops.fused import Fused
from graphexec.ops.matmul import BFloat16MatMul, MatMul
from graphexec.ops.norms import LayerNorm, RMSNorm, Softmax
from graphexec.rewrite.engine import Rules

Keeps = Callable[[Node], bool]


def has_usual_kernel(node: Node) -> bool:
    usual = isinstance(node.op, Softmax | LayerNorm | RMSNorm | Attention | Rotary | Elementwise)
    return usual and node.outputs[0].dtype == FLOAT32


def rules(keeps: Keeps) -> Rules:
    family = Rules()
    family.on(Op)(widen_narrow_floats)

    @family.on(MatMul)
    def multiply_as_bfloat16(op: MatMul, result: Value, a: Value, b: Value) -> Value | None:
        if formula_of(a) is not cast or a.node.inputs[0].dtype.name != "bfloat16" or a.dtype != FLOAT32:
            return None
        if not (b.data and b.data.size and b.ndim == 2 and b.data.shape[0] % 2 == 0):
            return None
        # Made in a plain graph's way, so that asking about it does not expand it.
        (narrow,) = Graph.apply(a.graph, BFloat16MatMul(), [a.node.inputs[0], b])
        return narrow if keeps(narrow.node) and not (b.data.array().view(np.uint32) << 16).any() else None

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
