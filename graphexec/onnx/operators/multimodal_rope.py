"""M-RoPE, of Qwen's vision-language models: a token has a position in time, in height and in width."""

from __future__ import annotations

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.onnx.operators.attention import rotary_embedding
from graphexec.onnx.registry import operator, uses
from graphexec.ops.formulas import where
from graphexec.ops.movement import take

_INTERLEAVED = 1  # of `mrope_layout`


@operator("com.microsoft.MRotaryEmbedding", lacks=uses("is_packed_batching"))
def multimodal_rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: list[int],
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Value:
    """`mrope_section` says how many pairs of features follow each of the three positions."""
    pairs = sum(mrope_section)
    if len(mrope_section) != 3 or min(mrope_section) < 0 or size.less(cos.shape[1], pairs):
        raise ShapeError(f"the sections {mrope_section} do not fit tables of shape {cos.shape}")
    if mrope_layout == _INTERLEAVED:
        turns, streams = np.divmod(np.arange(pairs), 3)
        streams[turns >= np.array(mrope_section)[streams]] = 0
    else:
        streams = np.repeat(np.arange(3), mrope_section)

    def per_token(table: Value) -> Value:
        rows = take(table[:, :pairs], positions, 0)
        chosen = where(streams == 0, rows[0], where(streams == 1, rows[1], rows[2]))
        return chosen if scale == 1 else chosen * scale

    heads = num_heads or x.shape[-1] // (2 * pairs)
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(x, per_token(cos), per_token(sin), None, num_heads=heads, **options)
