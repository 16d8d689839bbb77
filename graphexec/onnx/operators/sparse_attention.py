"""Phi-3-small's block-sparse attention, as GroupQueryAttention under a mask."""

from __future__ import annotations

from graphexec.ir import size
from graphexec.ir.dtypes import INT64
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.operators.attention import bias_keeping
from graphexec.onnx.operators.group_query_attention import group_query_attention
from graphexec.onnx.registry import operator
from graphexec.ops import reductions
from graphexec.ops.formulas import maximum, where
from graphexec.ops.functional.arranging import tile
from graphexec.ops.movement import iota, take
from graphexec.ops.scatter import scatter
from graphexec.ops.views import broadcast_to, expand_dims, reshape, swapaxes


def _block_masks(row_starts: Value, columns: Value) -> Value:
    """(layouts, blocks, blocks) from compressed sparse rows. Entries past the last row's end are padding."""
    graph = columns.graph
    layouts = columns.shape[0]
    blocks = row_starts.shape[1] - 1
    rows = reductions.sum(expand_dims(row_starts[:, 1:].astype(INT64), 2) <= iota(graph, columns.shape[1]), 1)
    places = rows * blocks + where(rows < blocks, columns.astype(INT64), 0)
    masks = scatter(broadcast_to(graph.constant(False), (layouts, blocks * blocks + 1)), 1, places, True)
    return reshape(masks[:, :-1], (layouts, blocks, blocks))


@operator("com.microsoft.SparseAttention")
def sparse_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_k: Value,
    past_v: Value,
    row_starts: Value,
    columns: Value,
    total: Dim,
    lengths: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    sparse_block_size: int,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
) -> tuple[Value | None, ...]:
    batch, tokens = q.shape[:2]
    places = maximum(reshape(lengths, (batch, 1)).astype(INT64) - tokens, 0) + iota(q.graph, tokens)
    by_query = swapaxes(take(_block_masks(row_starts, columns), places // sparse_block_size, 1), 0, 1)
    seen = take(by_query, iota(q.graph, total) // sparse_block_size, 3)
    bias = bias_keeping(tile(seen, (1, num_heads // size.specialise(columns.shape[0]), 1, 1)), q)
    return group_query_attention(
        *(q, k, v, past_k, past_v, lengths - 1, total, cos, sin, None, bias),
        num_heads=num_heads,
        kv_num_heads=kv_num_heads,
        do_rotary=do_rotary,
        rotary_interleaved=rotary_interleaved,
        scale=scale,
    )
