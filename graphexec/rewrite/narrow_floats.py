"""Compute narrow floats as float32, and pass 16-bit ones from op to op without rounding them.

Each narrow result is kept in both forms. Arithmetic reads the float32 one. Outputs, comparisons and conversions to
other kinds read the rounded one, and whichever nothing reads is dropped. A cast that the model spells out still rounds.
"""

import dataclasses

from graphexec.ir.dtypes import FLOAT32, is_integer, is_narrow_float
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Op
from graphexec.ops.elementwise import Elementwise, astype, cast
from graphexec.ops.fused import Fused
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Interleave, Pad, Take
from graphexec.ops.quantised import Dequantize
from graphexec.ops.resample import Blend, Pick
from graphexec.ops.scatter import TakeAlong
from graphexec.ops.views import Reshape, View
from graphexec.rewrite.engine import Rules, rewrite

_ONLY_MOVE = (View, Reshape, Concat, Interleave, Pad, Take, TakeAlong, Pick)


def widen_narrow_floats(graph: Graph) -> Graph:
    if not any(is_narrow_float(x.dtype) for node in graph.live_nodes() for x in node.inputs):
        return graph
    rules, unrounded = Rules(), dict[Value, Value]()

    def wide(x: Value) -> Value:
        if x in unrounded:
            return unrounded[x]
        return astype(x, FLOAT32) if is_narrow_float(x.dtype) else x

    @rules.on(Fused)
    def take_apart(op: Fused, result: Value, *operands: Value) -> Value:
        return op.expand(*operands)

    @rules.on(cast)
    def skip_rounding(op: Elementwise, result: Value, x: Value) -> Value | None:
        return unrounded.get(x) if op.dtype == FLOAT32 else None

    @rules.on(*_ONLY_MOVE)
    def move_both_forms(op: Op, result: Value, *operands: Value) -> None:
        """Tables and caches stay narrow, and only what is taken from them is widened."""
        if any(x in unrounded for x in operands):
            unrounded[result] = op(*map(wide, operands))

    @rules.on(Op)
    def compute_wide(op: Op, result: Value, *operands: Value) -> Value | None:
        if not _is_narrow_arithmetic(op, result, operands):
            return None
        if isinstance(op, Elementwise):
            op = dataclasses.replace(op, dtype=FLOAT32)
        inputs = list(map(wide, operands))
        if isinstance(op, MatMul) and result.dtype.name == "bfloat16":  # rounded rows have a faster kernel
            inputs[0] = Graph.apply(result.graph, Elementwise(cast, FLOAT32), operands[:1])[0]
        exact = op(*inputs)
        rounded = astype(exact, result.dtype)
        if result.dtype.itemsize == 2:
            unrounded[rounded] = exact
        return rounded

    return rewrite(graph, rules)


def _is_narrow_arithmetic(op: Op, result: Value, operands: tuple[Value, ...]) -> bool:
    if not is_narrow_float(result.dtype) or isinstance(op, _ONLY_MOVE) or len(result.node.outputs) > 1:
        return False
    if isinstance(op, Elementwise):
        return op.formula is not cast
    if isinstance(op, Dequantize):
        return is_integer(operands[0].dtype)
    return isinstance(op, Blend) or all(x.dtype == result.dtype for x in operands)
