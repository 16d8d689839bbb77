"""A bag of words times a matrix is the sum of the words' rows. The counts, nearly all zero, are then never made."""

import numpy as np

from graphexec.ir.dtypes import BOOL, FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import likely_less
from graphexec.ops import reductions
from graphexec.ops.elementwise import cast, formula_of
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import take
from graphexec.ops.scatter import Scatter
from graphexec.ops.views import expand_dims
from graphexec.rewrite.engine import Rules, is_shared
from graphexec.rewrite.shapes import unbroadcast

rules = Rules()


@rules.on(MatMul)
def sum_counted_rows(op: MatMul, result: Value, counts: Value, table: Value) -> Value | None:
    if counts.op != Scatter(1, "add") or is_shared(counts) or not counts.ndim == table.ndim == 2:
        return None
    start, words, hits = counts.node.inputs
    vocabulary, columns = table.shape
    # Other updates could cancel in the counts.
    is_counting = unbroadcast(start).scalar == 0 and formula_of(hits) is cast and hits.node.inputs[0].dtype == BOOL
    if not (is_counting and table.dtype == FLOAT32 and table.data and words.shape[0] == counts.shape[0]):
        return None
    # A row that is not finite would reach every result.
    if not (likely_less(words.shape[1] * columns, vocabulary) and np.isfinite(table.data.array()).all()):
        return None
    return reductions.sum(take(table, words, 0) * expand_dims(hits, -1), 1) + 0  # a product's sums start from +0
