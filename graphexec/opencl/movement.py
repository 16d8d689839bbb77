"""Elementwise groups, and the ops that only move or count."""

from typing import Any

from graphexec.ir.op import Sizes
from graphexec.ir.size import ceil_div
from graphexec.opencl.planner import OpenClPlanner
from graphexec.ops.fused import Fused
from graphexec.ops.movement import Iota
from graphexec.plan.lowering import Call, Declined, takes_post_ops


@takes_post_ops
def lower_elementwise(planner: OpenClPlanner, op: Fused, call: Call) -> None:
    planner.check_post_ops(call)
    operands = list(map(planner.operand, call.operands))
    planner.map("elementwise", op.chain, operands, planner.placed_result(call.outputs[0]))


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
