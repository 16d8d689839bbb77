"""A product with weights that are dequantised by blocks becomes `BlockMatMul`, so that they are never widened."""

import numpy as np

from graphexec.ir.dtypes import FLOAT32, UINT8, is_integer
from graphexec.ir.graph import Value
from graphexec.ir.size import sample
from graphexec.ops.matmul import MatMul
from graphexec.ops.quantised import BlockMatMul, Dequantize, limits
from graphexec.ops.views import View
from graphexec.rewrite.engine import Rules

rules = Rules()


@rules.on(MatMul)
def multiply_by_blocks(op: MatMul, result: Value, x: Value, weights: Value) -> Value | None:
    is_transposed = isinstance(weights.op, View) and weights.op.permutation(weights.node.inputs[0].shape) == (1, 0)
    stored = weights.node.inputs[0] if is_transposed else weights
    blocks = stored.op.blocks if isinstance(stored.op, Dequantize) else None
    if blocks is None or blocks.axis != is_transposed or blocks.length % 16 or (stored.ndim, x.dtype) != (2, FLOAT32):
        return None
    steps, scales, zeros = (value.T if value.ndim and not is_transposed else value for value in stored.node.inputs)
    if not (steps.data and scales.data and scales.ndim and zeros.data and is_integer(steps.dtype)):
        return None
    lowest, highest = map(int, limits(steps.dtype))
    bits = (highest - lowest).bit_length()
    if bits not in (4, 8) or sample(steps.shape[1]) % blocks.length:
        return None

    def unsigned(values: Value) -> Value:
        return values.astype(UINT8) + np.uint8(-lowest)  # wraps

    fields = unsigned(steps)
    packed = fields if bits == 8 else fields[:, ::2] | fields[:, 1::2] << 4
    return BlockMatMul(bits, blocks.length)(x, packed.reshape(*scales.shape, -1), scales, unsigned(zeros))
