"""Weights that are quantised in blocks. They stay so on the device, and kernels/blockwise.cl reads them."""

from typing import Any, NamedTuple

from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.opencl.planner import OpenClPlanner
from graphexec.opencl.source import Constants
from graphexec.ops.quantised import BlockMatMul


class BlockWeights(Op):
    """The matrix that `product` multiplies by. It is made in each run that needs it, and never kept."""

    product: BlockMatMul
    depth: int
    folds = False

    def infer(self, packed: Value, scales: Value, zero_points: Value) -> TensorType:
        return TensorType(scales.dtype, (self.depth, packed.shape[0]))

    def expand(self, packed: Value, scales: Value, zero_points: Value) -> Value:
        return self.product.weights(packed, scales, zero_points, self.depth)


class Reading(NamedTuple):
    """What a kernel needs to read them."""

    constants: Constants
    fields: dict[str, Any]


def reading(planner: OpenClPlanner, op: BlockMatMul, packed: Value, scales: Value, zero_points: Value) -> Reading:
    constants = {"BITS": op.bits, "BLOCK": op.block, "HAS_ONE_ZERO": zero_points.ndim == 0}
    tensors = {"quantised": packed, "scales": scales, "zeros": zero_points}
    return Reading(constants, {**{name: planner.dense(x) for name, x in tensors.items()}, "blocks": packed.shape[1]})
