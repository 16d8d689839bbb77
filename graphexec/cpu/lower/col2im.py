"""Col2Im, one axis at a time."""

from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.size import product
from graphexec.ops.col2im import Col2Im
from graphexec.plan.lowering import Call
from graphexec.plan.tensor import Tensor


def lower_col2im(planner: CpuPlanner, op: Col2Im, call: Call) -> None:
    call.require(FLOAT32)
    (columns,), (output,) = call.inputs, call.outputs
    planes, _, *positions = columns.shape
    x = planner.dense(columns)
    for axis, slide in reversed(list(enumerate(op.window))):
        outer = planes * product(earlier.taps for earlier in op.window[:axis])
        middle, inner = product(positions[:axis]), product(op.space[axis + 1 :])
        out = planner.scratch(TensorType(FLOAT32, (outer, middle, op.space[axis], inner)))
        arguments = structs.OverlapAdd(
            x=x,
            out=out,
            outer=outer,
            taps=slide.taps,
            middle=middle,
            positions=positions[axis],
            length=op.space[axis],
            inner=inner,
            stride=slide.stride,
            dilation=slide.dilation,
            before=slide.before,
        )
        planner.emit("overlap add", arguments)
        x = out
    planner.alias(output, Tensor.dense(x.buffer, output.type))
