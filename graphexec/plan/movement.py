"""Lowerings that need only a device's copy."""

import itertools

from graphexec.ir.size import Dim, Shape, product
from graphexec.ops.bits import BitCast
from graphexec.ops.movement import Concat, Interleave, Pad
from graphexec.ops.views import View, Walk
from graphexec.plan.lowering import Call, Declined, Planner


def require_plain_elements(call: Call) -> None:
    if call.outputs[0].dtype.itemsize not in (1, 2, 4, 8):
        raise Declined(f"no kernel for {call.outputs[0].dtype}")


def around(shape: Shape, axis: int) -> dict[str, Dim]:
    """`shape` as three axes, of which `axis` is the middle one."""
    return {"outer": product(shape[:axis]), "length": shape[axis], "inner": product(shape[axis + 1 :])}


def lower_bit_cast(planner: Planner, op: BitCast, call: Call) -> None:
    planner.alias(call.outputs[0], planner.tensor(call.inputs[0])._replace(dtype=op.dtype))


def lower_concat(planner: Planner, op: Concat, call: Call) -> None:
    require_plain_elements(call)
    (output,) = call.outputs
    parts = list(map(planner.tensor, call.inputs))
    lengths = [part.shape[op.axis] for part in parts]
    joined = parts[0]._replace(shape=output.shape)
    if joined.split(op.axis, lengths) == parts:
        planner.alias(output, joined)
        return
    places = planner.placed_result(output).split(op.axis, lengths)
    planner.copy_all([(x, place) for x, part, place in zip(call.inputs, parts, places, strict=True) if part != place])


def lower_interleave(planner: Planner, op: Interleave, call: Call) -> None:
    require_plain_elements(call)
    target = planner.placed_result(call.outputs[0])
    copies = []
    for part, phase in zip(call.inputs, itertools.product(*map(range, op.steps)), strict=True):
        walks = (Walk(axis, length, step) for axis, (length, step) in enumerate(zip(part.shape, op.steps, strict=True)))
        copies.append((part, target.view(View(phase, tuple(walks)))))
    planner.copy_all(copies)


def lower_pad(planner: Planner, op: Pad, call: Call) -> None:
    require_plain_elements(call)
    x, fill = call.inputs
    given = planner.tensor(x)
    inside = planner.placed_result(call.outputs[0])
    borders = []
    for axis, (before, after) in enumerate(op.widths):
        for start, width in ((0, before), (before + x.shape[axis], after)):
            if width != 0:
                borders.append((fill, inside.narrow(axis, start, width)))
        inside = inside.narrow(axis, before, x.shape[axis])
    planner.copy_all(borders if given == inside else [*borders, (x, inside)])
