"""Writing tokens into a KV cache of shape (batch, heads, tokens, features)."""

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import UINT8, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim
from graphexec.ops.movement import require_in_range
from graphexec.ops.operands import require_one_dtype


def length_marker(length: Dim) -> TensorType:
    """The type of a tensor with no elements, whose shape passes a cache's length into a plan or out of it."""
    return TensorType(UINT8, (length, 0))


class UpdateCache(Op):
    """`past`, lengthened with zeros to `length` tokens, with `added` written from each sequence's place in `starts`.

    `starts` is int64, not negative, and broadcasts to the batch. `in_place` is for `graphexec.stream` alone: `past` is
    then an input with room for `length` tokens, which is written to. The results are all of it, and a length marker.
    """

    length: Dim
    in_place: bool = False
    folds = False

    def infer(self, past: Value, added: Value, starts: Value) -> tuple[TensorType, ...]:
        fits = past.ndim == added.ndim == 4 and not size.less(self.length, added.shape[2])
        if not (fits and all(size.equal(past.shape[axis], added.shape[axis]) for axis in (0, 1, 3))):
            raise ShapeError(f"tokens of shape {added.shape} do not fit a cache of shape {past.shape}")
        dtype = require_one_dtype("KV cache", past, added)
        if self.in_place:
            return past.type, length_marker(self.length)
        return (TensorType(dtype, (*added.shape[:2], self.length, added.shape[3])),)

    def reference(self, past: Array, added: Array, starts: Array) -> Array:
        length = size.sample(self.length)
        tokens = added.shape[2]
        require_in_range(starts + tokens - 1, length)
        cache = np.pad(past, [(0, 0), (0, 0), (0, length - past.shape[2]), (0, 0)])
        for sequence, start in enumerate(np.broadcast_to(starts, len(past))):
            cache[sequence, :, start : start + tokens] = added[sequence]
        return cache
