"""Elementwise maths from one int8 tensor to another, such as a quantised SiLU, becomes a table of 256 entries."""

import numpy as np

from graphexec.ir.dtypes import INT8, UINT8, Array
from graphexec.ir.graph import Value
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.quantised import Dequantize, LookUp, Quantize
from graphexec.rewrite.engine import Rules

rules = Rules()

_MOST_NODES = 24  # an activation spelled out takes under ten


@rules.on(Quantize)
def tabulate(op: Quantize, result: Value, x: Value, *parameters: Value) -> Value | None:
    if result.dtype not in (INT8, UINT8) or not isinstance(x.op, Elementwise):
        return None
    entries: dict[Value, Array] = {}
    sources: list[Value] = []
    visited: set[Value] = set()

    def evaluate(value: Value) -> Array | None:
        """For each of the source's 256 values."""
        if value.data:
            return value.data.array().reshape(()) if value.data.size == 1 else None
        if value in visited:
            return entries.get(value)
        visited.add(value)
        node = value.node
        if isinstance(node.op, LookUp) and (indices := evaluate(node.inputs[0])) is not None and node.inputs[1].data:
            entries[value] = node.inputs[1].data.array()[indices]
        elif value is not result and value.dtype in (INT8, UINT8):
            sources.append(value)
            entries[value] = np.arange(256, dtype=UINT8).view(value.dtype)
        elif _is_pointwise(value) and len(visited) <= _MOST_NODES:
            operands = [array for operand in node.inputs if (array := evaluate(operand)) is not None]
            if len(operands) == len(node.inputs) and len(sources) <= 1:
                entries[value] = node.op.evaluate(*operands)[0]
        return entries.get(value)

    table = evaluate(result)
    if table is None or len(sources) != 1 or sources[0].shape != result.shape:
        return None
    return LookUp()(sources[0], result.graph.constant(table))


def _is_pointwise(x: Value) -> bool:
    return isinstance(x.op, Elementwise) or (isinstance(x.op, Quantize | Dequantize) and x.op.blocks is None)
