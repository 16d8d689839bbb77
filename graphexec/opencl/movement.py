"""Elementwise groups, and the ops that only move or count."""

from typing import Any

from graphexec.ir.op import Sizes
from graphexec.ir.size import ceil_div
from graphexec.opencl.planner import OpenClPlanner, lowering
from graphexec.ops.fused import Fused
from graphexec.ops.movement import Concat, Interleave, Iota, Pad
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.movement import lower_concat, lower_interleave, lower_pad

lowering(Concat)(lower_concat)
lowering(Interleave)(lower_interleave)
lowering(Pad)(lower_pad)


@lowering(Fused, post_ops=True)
def lower_elementwise(planner: OpenClPlanner, op: Fused, call: Call) -> None:
    planner.check_post_ops(call)
    operands = list(map(planner.operand, call.operands))
    planner.map("elementwise", op.chain, operands, planner.placed_result(call.outputs[0]))


@lowering(Iota, Sizes)
def lower_count(planner: OpenClPlanner, op: Iota | Sizes, call: Call) -> None:
    (output,) = call.outputs
    if output.dtype.kind not in "biu":
        raise Declined(f"no kernel for {output.dtype}")
    listed: list[Any] = list(op.elements) if isinstance(op, Sizes) else []
    planner.launch(
        "count",
        op.name.lower(),
        ceil_div(output.size, planner.threads),
        {"LISTED": bool(listed), "Index": "long", "Unsigned": "ulong"},
        any_size=True,
        out=planner.result(output),
        count=output.size,
        elements=listed,
    )
