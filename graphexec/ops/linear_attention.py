"""Linear attention: each head keeps a matrix that maps keys to values, in place of a KV cache."""

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops.operands import require_one_dtype


class LinearAttention(Op):
    """For each token in turn: state = decay * state + outer(k, rate * error), and the result is q @ state.

    `k` and `decay` are (batch, tokens, heads, depth), `v` is (batch, tokens, heads, width), and `rate` has one number
    for each of their rows. `q` is (batch, tokens, heads, queries, depth) and `state` (batch, heads, depth, width).
    It gives the results and the last state.
    """

    delta: bool  # whether the error is `v` less what the decayed state recalls for `k`, or all of `v`

    def infer(self, q: Value, k: Value, v: Value, decay: Value, rate: Value, state: Value) -> tuple[TensorType, ...]:
        batch, tokens, heads, queries, depth = q.shape
        rows = (batch, tokens, heads)
        width = v.shape[-1]
        expected = {
            "keys": (k, (*rows, depth)),
            "values": (v, (*rows, width)),
            "decay": (decay, (*rows, depth)),
            "rates": (rate, rows),
            "state": (state, (batch, heads, depth, width)),
        }
        for name, (value, shape) in expected.items():
            if not size.same_shape(value.shape, shape):
                raise ShapeError(f"linear attention: expected {name} of shape {shape}, got {value.shape}")
        dtype = require_one_dtype("linear attention", q, k, v, decay, rate, state)
        return TensorType(dtype, (*rows, queries, width)), state.type

    def reference(self, q: Array, k: Array, v: Array, decay: Array, rate: Array, state: Array) -> tuple[Array, Array]:
        results = np.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
        for t in range(q.shape[1]):
            state = state * decay[:, t, :, :, None]
            error = v[:, t, :, None] - k[:, t, :, None] @ state if self.delta else v[:, t, :, None]
            state = state + k[:, t, :, :, None] * (rate[:, t, :, None, None] * error)
            results[:, t] = q[:, t] @ state
        return results, state
