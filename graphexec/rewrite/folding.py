"""Fold what constants decide even where it outgrows them, as an index of relative positions does.

A graph folds only what stays about as small as its operands, so that a broadcast remains a view for rules to see.
"""

from graphexec.ir.data import Data
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import is_static, sample
from graphexec.ops.views import Reshape, View
from graphexec.rewrite.engine import Rules, base_of

rules = Rules()

_MOST_ELEMENTS = 2**20


@rules.on(Op)
def fold_over_broadcasts(op: Op, result: Value, *operands: Value) -> Value | None:
    if not all(base_of(x).data for x in operands) or isinstance(op, View | Reshape):
        return None
    if not op.folds or len(result.node.outputs) > 1 or not _is_modest(result):
        return None
    contents = tuple(data for x in operands if (data := _contents(x)))
    return result.graph.constant(Data.folded(op, contents, result.type)) if len(contents) == len(operands) else None


def _is_modest(x: Value) -> bool:
    return x.op.is_static and is_static(x.shape) and sample(x.size) <= _MOST_ELEMENTS


def _contents(x: Value) -> Data | None:
    """Of a constant, or of a view of one."""
    if x.data or not _is_modest(x):
        return x.data
    under = _contents(x.node.inputs[0])
    return Data.folded(x.op, (under,), x.type) if under else None
