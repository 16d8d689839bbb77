"""Random numbers."""

from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32
from graphexec.ops.random import Draw
from graphexec.plan.lowering import Call, Declined


def lower_draw(planner: CpuPlanner, op: Draw, call: Call) -> None:
    (output,) = call.outputs
    if op.dtype != FLOAT32:
        raise Declined(f"no kernel for {op.dtype}")
    if op.generator is not None:
        raise Declined("a seed gives NumPy's numbers, on every device")
    arguments = structs.Draw(out=planner.result(output), size=output.size, is_normal=op.distribution == "normal")
    planner.emit(f"draw {op.distribution}", arguments)
