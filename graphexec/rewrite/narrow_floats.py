"""Compute narrow floats as float32, and pass 16-bit ones from op to op without rounding them where that cannot be told.

Such a result is kept in both forms. Arithmetic reads the float32 one, all else reads the rounded one, and whichever
nothing reads is dropped.
"""

from collections.abc import Sequence

from graphexec.ir.dtypes import FLOAT32, is_float, is_integer, is_narrow_float
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ops import formulas as f
from graphexec.ops.elementwise import Elementwise, astype, cast
from graphexec.ops.fused import Fused
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Interleave, Pad, Take
from graphexec.ops.ordering import ArgReduce, TopK
from graphexec.ops.quantised import Dequantize
from graphexec.ops.reductions import Reduce
from graphexec.ops.resample import Blend, Extend, Pick
from graphexec.ops.scatter import TakeAlong
from graphexec.ops.views import Reshape, View
from graphexec.ops.windows import Pool
from graphexec.rewrite.engine import Rules, rewrite

_ONLY_MOVE = (View, Reshape, Concat, Interleave, Pad, Take, TakeAlong, Pick, Extend)
_STEP_FUNCTIONS = (f.floor, f.ceil, f.rint, f.sign, f.fmod, f.remainder, f.floor_divide, f.trunc_divide)

_UNFUSE = Rules()


@_UNFUSE.on(Fused)
def take_apart(op: Fused, result: Value, *operands: Value) -> Value:
    return op.expand(*operands)


def widen_narrow_floats(graph: Graph) -> Graph:
    nodes = graph.live_nodes()
    if not any(is_narrow_float(x.dtype) for node in nodes for x in node.inputs):
        return graph
    if any(isinstance(node.op, Fused) for node in nodes):
        graph = rewrite(graph, _UNFUSE)
    must_round = _decisive_values(graph) | _values_shown_wide(graph)
    unrounded: dict[Value, Value] = {}

    def wide(x: Value) -> Value:
        if x in unrounded:
            return unrounded[x]
        return astype(x, FLOAT32) if is_narrow_float(x.dtype) else x

    def emit(target: Graph, node: Node, op: Op, operands: list[Value]) -> Sequence[Value]:
        result = node.outputs[0]
        has_both_forms = result.dtype.itemsize == 2 and result not in must_round
        if op == Elementwise(cast, FLOAT32) and operands[0] in unrounded:
            return [unrounded[operands[0]]]
        if _is_narrow_arithmetic(node):
            inputs = list(map(wide, operands))
            if isinstance(op, MatMul) and result.dtype.name == "bfloat16":  # rounded rows have a faster kernel
                inputs[0] = astype(operands[0], FLOAT32)
            exact = (op.replace(dtype=FLOAT32) if isinstance(op, Elementwise) else op)(*inputs)
            rounded = astype(exact, result.dtype)
            if has_both_forms:
                unrounded[rounded] = exact
            return [rounded]
        results = target.apply(op, operands)
        # Tables and caches stay narrow, and only what is taken from them is widened.
        if isinstance(op, _ONLY_MOVE) and has_both_forms and any(x in unrounded for x in operands):
            unrounded[results[0]] = op(*map(wide, operands))
        return results

    return graph.rebuild(emit)


def _decisive_values(graph: Graph) -> set[Value]:
    """Those whose last bit, or whose overflow, can tip a decision. Products and norms end the trail."""
    decisive: set[Value] = set()
    for node in reversed(graph.live_nodes()):
        passes_on = isinstance(node.op, (Elementwise, Reduce, Pool, *_ONLY_MOVE)) and node.outputs[0] in decisive
        if passes_on or _decides(node.op):
            decisive.update(x for x in node.inputs if is_float(x.dtype))
    return decisive


def _decides(op: Op) -> bool:
    if isinstance(op, Elementwise):
        return op.formula in _STEP_FUNCTIONS or not is_float(op.dtype)
    return isinstance(op, ArgReduce | TopK)


def _values_shown_wide(graph: Graph) -> set[Value]:
    """Those that are widened on their way to an output, and not narrowed again."""
    shown = set(graph.outputs.values())
    widened: set[Value] = set()
    for node in reversed(graph.live_nodes()):
        if any(x in shown and not is_narrow_float(x.dtype) for x in node.outputs):
            shown.update(node.inputs)
            widened.update(node.inputs)
    return widened


def _is_narrow_arithmetic(node: Node) -> bool:
    op = node.op
    result, *others = node.outputs
    if not is_narrow_float(result.dtype) or isinstance(op, _ONLY_MOVE) or others or not node.inputs:
        return False
    if isinstance(op, Elementwise):
        return op.formula is not cast
    if isinstance(op, Dequantize):
        return is_integer(node.inputs[0].dtype)
    return isinstance(op, Blend) or all(x.dtype == result.dtype for x in node.inputs)
