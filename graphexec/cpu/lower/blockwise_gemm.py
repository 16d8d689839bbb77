"""Products with weights that are quantised in blocks."""

from collections.abc import Callable, Sequence

import numpy as np

from graphexec._kernels.gemm.pack_b import PANEL_COLUMNS
from graphexec.cpu import structs
from graphexec.cpu.arguments import borrowed
from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights.memory import weight_array
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, INT64, UINT8, Array
from graphexec.ir.graph import Value
from graphexec.ops.quantised import BlockMatMul, TakeBlockColumns
from graphexec.plan.lowering import Call, Declined, takes_post_ops

_LONGEST_BLOCK = 1 << 15  # whose sums fit int32
_INT8_LEVEL = 4


@takes_post_ops
def lower_block_matmul(planner: CpuPlanner, op: BlockMatMul, call: Call) -> None:
    post_ops.check(call, in_place=False)
    product = blockwise_product(planner, op, call.inputs)
    post = post_ops.encode(planner, call, overwrites_residual=True)
    planner.emit(f"gemm {op.bits}-bit blocks", product.replace(post=post))


def lower_take_block_columns(planner: CpuPlanner, op: TakeBlockColumns, call: Call) -> None:
    indices, *weights = call.inputs
    arguments = structs.BlockwiseTake(
        w=_packed(planner, op.product, weights),
        indices=planner.dense(indices.astype(INT64)),
        count=indices.size,
        out=planner.result(call.outputs[0]),
    )
    planner.emit(f"take {op.product.bits}-bit blocks", arguments)


def blockwise_product(planner: CpuPlanner, op: BlockMatMul, inputs: Sequence[Value]) -> structs.BlockwiseGemm:
    """All but its post-ops, which say where the result goes."""
    weights = _packed(planner, op, inputs[1:])
    a = planner.rows(inputs[0])
    rounds = op.accuracy_level >= _INT8_LEVEL
    return structs.BlockwiseGemm(
        rows=a.shape[0], depth=a.shape[1], a=a, a_stride=a.strides[0], rounds=rounds, w=weights
    )


def _packed(planner: CpuPlanner, op: BlockMatMul, operands: Sequence[Value]) -> structs.BlockWeights:
    weights, scales, zeros = (value.data for value in operands)
    if not (weights and scales and zeros and weights.size):
        raise Declined("the weights are not constant")
    if (scales.dtype, zeros.dtype) != (FLOAT32, UINT8):
        raise Declined(f"no kernel for {scales.dtype} with zero points of {zeros.dtype}")
    if op.bits not in (4, 8) or op.block % 16 or op.block > _LONGEST_BLOCK:
        raise Declined(f"no kernel for blocks of {op.block} weights of {op.bits} bits")

    def panels(data: Data, pack: Callable[[Data], Array]) -> Array:
        return planner.resources.get((data, pack), lambda: pack(data))

    scale_panels = panels(scales, _pack_scales)
    return structs.BlockWeights(
        columns=weights.shape[0],
        blocks=weights.shape[1],
        block=op.block,
        bits=op.bits,
        words=borrowed(panels(weights, _pack_words)),
        scales=borrowed(scale_panels),
        narrow_scales=scale_panels.itemsize == 2,
        zeros=borrowed(panels(zeros, _pack_zeros)) if zeros.shape else None,
        zero=1 if zeros.shape else int(zeros.array()),
    )


def _pack_words(weights: Data) -> Array:
    shape = weights.shape
    panels = to_panels(np.ascontiguousarray(weights.array()).reshape(shape[0], -1).view(np.uint32))
    weights.keep_elsewhere(lambda: from_panels(panels, shape[0]).view(UINT8).reshape(shape))
    return panels


def _pack_scales(scales: Data) -> Array:
    """As bfloat16 if that loses nothing, which is so for most models that were trained in it."""
    floats = np.ascontiguousarray(scales.array())
    columns = scales.shape[0]
    if floats.view(np.uint16)[:, ::2].any():
        panels = to_panels(floats)
        scales.keep_elsewhere(lambda: from_panels(panels, columns))
    else:
        panels = to_panels(floats.view(np.uint16)[:, 1::2])
        scales.keep_elsewhere(lambda: (from_panels(panels, columns).astype(np.uint32) << 16).view(FLOAT32))
    return panels


def _pack_zeros(zeros: Data) -> Array:
    return to_panels(zeros.array())


def to_panels(columns: Array) -> Array:
    """From (columns, depth) to (panels, depth, PANEL_COLUMNS)."""
    if missing := -len(columns) % PANEL_COLUMNS:
        columns = np.pad(columns, [(0, missing), (0, 0)])
    transposed = columns.reshape(-1, PANEL_COLUMNS, columns.shape[1]).swapaxes(1, 2)
    panels = weight_array(transposed.shape, columns.dtype)
    panels[...] = transposed
    return panels


def from_panels(panels: Array, columns: int) -> Array:
    return np.ascontiguousarray(panels.swapaxes(1, 2)).reshape(-1, panels.shape[1])[:columns]
