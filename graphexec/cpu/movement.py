"""Elementwise groups, and the ops that only move elements."""

from graphexec.cpu import chain as chains
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import INT32, INT64
from graphexec.ir.op import Sizes
from graphexec.ir.size import Dim, Shape, product
from graphexec.ops.elementwise import astype
from graphexec.ops.fused import Fused
from graphexec.ops.movement import Concat, Iota, Pad, Take
from graphexec.plan.lowering import Call, Declined


@lowering(Fused, post_ops=True)
def lower_elementwise(planner: CpuPlanner, op: Fused, call: Call) -> None:
    chains.check(op.chain, [operand.dtype for operand in call.operands])
    operands = [planner.tensor(operand) for operand in call.operands]
    target = planner.result(call.outputs[0])
    for operand in operands:
        is_only_view = all(other.buffer is not operand.buffer or other == operand for other in operands)
        if is_only_view and operand.buffer.home == "arena" and operand._replace(buffer=target.buffer) == target:
            target.buffer.may_replace = operand.buffer
            break
    chains.emit_map(planner, "elementwise", op.chain, operands, target)


def require_plain_elements(call: Call) -> None:
    if call.outputs[0].dtype.itemsize not in (1, 2, 4, 8):
        raise Declined(f"no kernel for {call.outputs[0].dtype}")


def around(shape: Shape, axis: int) -> dict[str, Dim]:
    """`shape` as three axes, of which `axis` is the middle one."""
    return {"outer": product(shape[:axis]), "length": shape[axis], "inner": product(shape[axis + 1 :])}


@lowering(Concat)
def lower_concat(planner: CpuPlanner, op: Concat, call: Call) -> None:
    require_plain_elements(call)
    target = planner.result(call.outputs[0])
    start: Dim = 0
    for part in call.inputs:
        planner.copy(planner.tensor(part), target.narrow(op.axis, start, part.shape[op.axis]))
        start += part.shape[op.axis]


@lowering(Pad)
def lower_pad(planner: CpuPlanner, op: Pad, call: Call) -> None:
    require_plain_elements(call)
    x, fill = map(planner.tensor, call.inputs)
    inside = planner.result(call.outputs[0])
    for axis, (before, after) in enumerate(op.widths):
        for start, width in ((0, before), (before + x.shape[axis], after)):
            if width != 0:
                planner.copy(fill, inside.narrow(axis, start, width))
        inside = inside.narrow(axis, before, x.shape[axis])
    planner.copy(x, inside)


@lowering(Take)
def lower_take(planner: CpuPlanner, op: Take, call: Call) -> None:
    x, indices = call.inputs
    indices = indices if indices.dtype == INT32 else astype(indices, INT64)
    planner.emit(
        "Take",
        "take",
        x=planner.dense(x),
        indices=planner.dense(indices),
        index_bytes=indices.dtype.itemsize,
        out=planner.result(call.outputs[0]),
        outer=product(x.shape[: op.axis]),
        length=x.shape[op.axis],
        count=indices.size,
        slice_bytes=product(x.shape[op.axis + 1 :]) * x.dtype.itemsize,
    )


@lowering(Iota)
def lower_iota(planner: CpuPlanner, op: Iota, call: Call) -> None:
    planner.emit("Iota", "iota", out=planner.result(call.outputs[0]), count=op.count)


@lowering(Sizes)
def lower_sizes(planner: CpuPlanner, op: Sizes, call: Call) -> None:
    (output,) = call.outputs
    if op.dtype == INT64:
        planner.emit("Iota", "sizes", out=planner.result(output), count=len(op.elements), instead=list(op.elements))
    else:
        wide = output.graph.apply(Sizes(op.elements, op.shape, INT64))[0]
        planner.alias(output, planner.tensor(astype(wide, op.dtype)))
