"""The ops that read indices from a tensor, and check them."""

from typing import Any

from graphexec.ir.dtypes import INT64, TensorType
from graphexec.ir.size import Dim, ceil_div
from graphexec.opencl.planner import OpenClPlanner
from graphexec.opencl.source import Constants, c_type
from graphexec.ops.movement import Take
from graphexec.ops.scatter import FlatIndex, TakeAlong
from graphexec.plan.lowering import Call
from graphexec.plan.movement import around, require_plain_elements


def _launch(planner: OpenClPlanner, kernel: str, call: Call, total: Dim, constants: Constants, **fields: Any) -> None:
    """A thread for each of `total` results. The indices are the node's last input."""
    indices = planner.dense(call.inputs[-1])
    planner.launch(
        kernel,
        kernel.replace("_", " "),
        ceil_div(total, planner.threads),
        constants,
        any_size=True,
        indices=indices,
        out=planner.result(call.outputs[0]),
        total=total,
        fault=planner.resource(planner.engine.fault, TensorType(INT64, (3,))),
        step=len(planner.steps),
        **fields,
    )


def lower_take(planner: OpenClPlanner, op: Take, call: Call) -> None:
    require_plain_elements(call)
    x = planner.dense(call.inputs[0])
    count = call.inputs[1].size
    outer, length, inner = around(x.shape, op.axis).values()
    width = 4 if inner % 4 == 0 and x.offset % 4 == 0 else 1
    pieces = inner // width
    constants = {"Piece": c_type(x.dtype, width)}
    _launch(planner, "take", call, outer * count * pieces, constants, x=x, length=length, count=count, pieces=pieces)


def lower_take_along(planner: OpenClPlanner, op: TakeAlong, call: Call) -> None:
    require_plain_elements(call)
    x = planner.tensor(call.inputs[0])
    indices = call.inputs[1]
    strides = [0 if axis == op.axis else stride for axis, stride in enumerate(x.strides)]
    walk = {"shape": list(indices.shape), "strides": strides, "stride": x.strides[op.axis]}
    _launch(planner, "take_along", call, indices.size, {"RANK": indices.ndim}, x=x, length=x.shape[op.axis], **walk)


def lower_flat_index(planner: OpenClPlanner, op: FlatIndex, call: Call) -> None:
    _launch(planner, "flat_index", call, call.outputs[0].size, {"RANK": len(op.shape)}, shape=list(op.shape))
