"""Elementwise groups, and the ops that only move elements."""

from typing import Any

import numpy as np

from graphexec.ir.data import Data
from graphexec.ir.dtypes import INT64, TensorType
from graphexec.ir.op import Sizes
from graphexec.ir.size import ceil_div, product
from graphexec.opencl.planner import THREADS, OpenClPlanner, lowering
from graphexec.opencl.source import c_type
from graphexec.ops.fused import Fused
from graphexec.ops.movement import Concat, Iota, Pad, Take
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.movement import around, lower_concat, lower_pad, require_plain_elements

lowering(Concat)(lower_concat)
lowering(Pad)(lower_pad)


@lowering(Fused, post_ops=True)
def lower_elementwise(planner: OpenClPlanner, op: Fused, call: Call) -> None:
    planner.check_post_ops(call)
    planner.map("elementwise", op.chain, list(map(planner.operand, call.operands)), planner.result(call.outputs[0]))


@lowering(Take)
def lower_take(planner: OpenClPlanner, op: Take, call: Call) -> None:
    require_plain_elements(call)
    x, indices = map(planner.dense, call.inputs)
    outer, length, inner = around(x.shape, op.axis).values()
    width = 4 if inner % 4 == 0 and x.offset % 4 == 0 else 1
    count = product(indices.shape)
    fault = planner.resources.get("fault", lambda: planner.upload(Data(np.zeros(3, INT64))))
    planner.launch(
        "take",
        "take",
        ceil_div(outer * count * (inner // width), THREADS),
        {"Piece": c_type(x.dtype, width)},
        any_size=True,
        fault=planner.resource(fault, TensorType(INT64, (3,))),  # first, where the program looks for it
        step=len(planner.steps),
        x=x,
        indices=indices,
        out=planner.result(call.outputs[0]),
        outer=outer,
        length=length,
        count=count,
        pieces=inner // width,
    )


@lowering(Iota, Sizes)
def lower_count(planner: OpenClPlanner, op: Iota | Sizes, call: Call) -> None:
    (output,) = call.outputs
    if output.dtype.kind not in "biu":
        raise Declined(f"no kernel for {output.dtype}")
    listed: list[Any] = list(op.elements) if isinstance(op, Sizes) else []
    planner.launch(
        "count",
        op.name.lower(),
        ceil_div(output.size, THREADS),
        {"LISTED": bool(listed), "Index": "long", "Unsigned": "ulong"},
        any_size=True,
        out=planner.result(output),
        count=output.size,
        elements=listed,
    )
