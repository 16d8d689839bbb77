"""Lets a kernel read 16-bit floats as they lie, and drops their float32 copy if nothing else reads it."""

from collections import Counter

from graphexec.cpu.structs import Map
from graphexec.ir.dtypes import FLOAT32, is_narrow_float
from graphexec.ir.graph import Value
from graphexec.ops.elementwise import Elementwise, cast
from graphexec.ops.fused import Fused, Link
from graphexec.ops.views import Reshape, View
from graphexec.plan.lowering import Step

_WIDENING = Fused(None, 0, (Link(Elementwise(cast, FLOAT32), (0,)),))


def before_widening(x: Value) -> Value:
    """The 16-bit floats of which `x` is a copy, or else `x`."""
    if type(x.op) in (View, Reshape):
        source = before_widening(x.node.inputs[0])
        return x if source.dtype == x.dtype else x.op(source)
    if x.op == _WIDENING and is_narrow_float((source := x.node.inputs[0]).dtype) and source.dtype.itemsize == 2:
        return source
    return x


def drop_unread_copies(steps: list[Step]) -> list[Step]:
    uses = Counter(buffer for step in steps for buffer in step.buffers)

    def is_unread(step: Step) -> bool:
        if not (isinstance(step.arguments, Map) and step.node.op == _WIDENING):
            return False
        target = step.arguments.chain.streams[-1].data
        return target is not None and target.buffer.home == "arena" and uses[target.buffer] == 1

    return [step for step in steps if not is_unread(step)]
