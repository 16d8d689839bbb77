"""Recognise a graph network's message passing: rows are taken by one list of nodes, weighted, and added up by another.

As one op it never makes the tensor with a row for each edge, which is many times the size of any other.
"""

from collections.abc import Iterator

from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import product, sample
from graphexec.ops import formulas
from graphexec.ops.elementwise import formula_of
from graphexec.ops.movement import Take
from graphexec.ops.scatter import Scatter, SumMessages
from graphexec.ops.views import Reshape, reshape
from graphexec.rewrite.engine import Rules, is_shared
from graphexec.rewrite.shapes import unbroadcast, widened, with_rank

rules = Rules()

_NARROWEST_HEAD = 4  # features; narrower ones are multiplied faster as whole rows


@rules.on(Scatter)
def recognise_message_passing(op: Scatter, result: Value, x: Value, indices: Value, updates: Value) -> Value | None:
    edges, features = updates.shape[op.axis], product(updates.shape[op.axis + 1 :])
    targets = unbroadcast(indices)
    moves_rows = targets.size == targets.shape[op.axis] == edges and x.size == x.shape[op.axis] * features
    if op.combine != "add" or x.dtype != FLOAT32 or not moves_rows or 0 in (edges, features):
        return None
    for taken, weights in _factorings(_unreshaped(updates)):
        if taken.op != Take(0) or is_shared(taken) or is_shared(updates):
            continue
        table, sources = taken.node.inputs
        if sources.shape == (edges,):
            x, table = reshape(x, (x.shape[op.axis], features)), reshape(table, (table.shape[0], features))
            return reshape(SumMessages()(x, reshape(targets, edges), table, sources, *weights), result.shape)
    return None


def _unreshaped(x: Value) -> Value:
    return x.node.inputs[0] if isinstance(x.op, Reshape) else x


def _factorings(messages: Value) -> Iterator[tuple[Value, list[Value]]]:
    """Each way to read `messages` as rows, times nothing or times a matrix with a weight for each of their heads."""
    yield messages, []
    if formula_of(messages) is not formulas.multiply or is_shared(messages):
        return
    for rows, factor in (messages.node.inputs, messages.node.inputs[::-1]):
        factor = with_rank(unbroadcast(factor), messages.ndim)
        varying = 1 + max((axis for axis, length in enumerate(factor.shape) if length != 1), default=0)
        leading, within = messages.shape[:varying], messages.shape[varying:]
        if rows.shape == messages.shape and sample(product(within)) >= _NARROWEST_HEAD:
            weights = widened(reshape(factor, factor.shape[:varying]), leading)
            yield rows, [reshape(weights, (leading[0], product(leading[1:])))]
