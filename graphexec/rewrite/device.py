"""Leave only ops that a device has kernels for, by expanding the rest."""

from collections.abc import Callable

import numpy as np

from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ops.attention import Attention, Rotary
from graphexec.ops.elementwise import Elementwise, cast, formula_of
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
