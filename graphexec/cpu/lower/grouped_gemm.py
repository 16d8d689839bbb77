"""Products in which each row has the weights of its group."""

from graphexec._kernels.gemm.pack_b import PANEL_COLUMNS
from graphexec.cpu import structs
from graphexec.cpu.arguments import borrowed
from graphexec.cpu.lower.blockwise_gemm import blockwise_product, from_panels, to_panels
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, INT64, Array
from graphexec.ir.graph import Value
from graphexec.ir.size import sample
from graphexec.ops.grouped_matmul import GroupedBlockMatMul, GroupedMatMul, side_by_side
from graphexec.ops.movement import pad_axis
from graphexec.plan.lowering import Call, Declined


def _in_whole_panels(stacks: tuple[Value, ...]) -> list[Value]:
    """As one matrix, in which each group's columns start a panel."""
    if not all(stack.data and stack.data.size for stack in stacks):
        raise Declined("the weights are not constant")
    missing = -sample(stacks[0].shape[1]) % PANEL_COLUMNS
    return side_by_side(*(pad_axis(stack, 1, 0, missing) if missing and stack.ndim else stack for stack in stacks))


def _grouped_rows(planner: CpuPlanner, call: Call) -> structs.GroupedRows:
    groups, weights = call.inputs[1:3]
    return structs.GroupedRows(
        of_rows=planner.dense(groups.astype(INT64)),
        rows=groups.shape[0],
        count=weights.shape[0],
        columns=weights.shape[1],
    )


def _pack(weights: Data) -> Array:
    columns = weights.shape[0]
    panels = to_panels(weights.array())
    weights.keep_elsewhere(lambda: from_panels(panels, columns))
    return panels


def lower_grouped_matmul(planner: CpuPlanner, op: GroupedMatMul, call: Call) -> None:
    x = call.inputs[0]
    if x.dtype != FLOAT32:
        raise Declined(f"no kernel for {x.dtype}")
    if not (weights := _in_whole_panels(call.inputs[2:])[0].data):
        raise Declined("the weights are not constant")
    a = planner.rows(x)
    arguments = structs.GroupedGemm(
        groups=_grouped_rows(planner, call),
        depth=a.shape[1],
        a=a,
        a_stride=a.strides[0],
        b=borrowed(planner.resources.get((weights, _pack), lambda: _pack(weights))),
        out=planner.result(call.outputs[0]),
    )
    planner.emit("grouped gemm", arguments)


def lower_grouped_block_matmul(planner: CpuPlanner, op: GroupedBlockMatMul, call: Call) -> None:
    product = blockwise_product(planner, op.product, [call.inputs[0], *_in_whole_panels(call.inputs[2:])])
    groups = _grouped_rows(planner, call)
    post = structs.PostOps(out=planner.result(call.outputs[0]), out_stride=groups.columns)
    arguments = structs.GroupedBlockwiseGemm(groups=groups, product=product.replace(post=post))
    planner.emit(f"grouped gemm {op.product.bits}-bit blocks", arguments)
