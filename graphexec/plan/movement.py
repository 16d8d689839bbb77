"""Lowerings that need only a device's copy."""

from graphexec.ir.size import Dim, Shape, product
from graphexec.ops.movement import Concat, Pad
from graphexec.plan.lowering import Call, Declined, Planner


def require_plain_elements(call: Call) -> None:
    if call.outputs[0].dtype.itemsize not in (1, 2, 4, 8):
        raise Declined(f"no kernel for {call.outputs[0].dtype}")


def around(shape: Shape, axis: int) -> dict[str, Dim]:
    """`shape` as three axes, of which `axis` is the middle one."""
    return {"outer": product(shape[:axis]), "length": shape[axis], "inner": product(shape[axis + 1 :])}


def lower_concat(planner: Planner, op: Concat, call: Call) -> None:
    require_plain_elements(call)
    target = planner.result(call.outputs[0])
    start: Dim = 0
    for part in call.inputs:
        planner.copy(planner.tensor(part), target.narrow(op.axis, start, part.shape[op.axis]))
        start += part.shape[op.axis]


def lower_pad(planner: Planner, op: Pad, call: Call) -> None:
    require_plain_elements(call)
    x, fill = map(planner.tensor, call.inputs)
    inside = planner.result(call.outputs[0])
    for axis, (before, after) in enumerate(op.widths):
        for start, width in ((0, before), (before + x.shape[axis], after)):
            if width != 0:
                planner.copy(fill, inside.narrow(axis, start, width))
        inside = inside.narrow(axis, before, x.shape[axis])
    planner.copy(x, inside)
