"""Whether a plan is still right when its caller passes an input's memory for the first output."""

from collections.abc import Sequence

from graphexec.ir.size import product
from graphexec.plan.lowering import Step, tensors_in
from graphexec.plan.tensor import Buffer, Tensor

# The kernels that read an element of these arguments before they write that of the result, and never after.
_READ_FIRST = {"Map": "chain", "Gemm": "post"}


def can_overwrite(steps: Sequence[Step], index: int) -> bool:
    def is_input(buffer: Buffer) -> bool:
        return (buffer.home, buffer.index) == ("input", index)

    def is_output(buffer: Buffer) -> bool:
        return (buffer.home, buffer.index) == ("output", 0)

    first = next(place for place, step in enumerate(steps) if any(map(is_output, step.buffers)))
    phase = next(place for place, step in enumerate(steps) if place + step.beside >= first)
    if any(is_input(buffer) for step in (*steps[phase:first], *steps[first + 1 :]) for buffer in step.buffers):
        return False
    arguments = dict(steps[first].arguments)
    fields = arguments.pop(_READ_FIRST.get(steps[first].kernel, ""), {})
    if fields.get("in_place"):  # the chain runs after the kernel has stored its result
        arguments["chain"] = fields["chain"]
    elementwise = tensors_in(fields, [])
    if any(is_input(tensor.buffer) for tensor in tensors_in(arguments, [])):
        return False
    targets = [tensor for tensor in elementwise if is_output(tensor.buffer)]
    return all(_alike(tensor, targets[0]) for tensor in elementwise if is_input(tensor.buffer))


def _alike(a: Tensor, b: Tensor) -> bool:
    both_dense = a.is_dense and b.is_dense and product(a.shape) == product(b.shape)
    return a.offset == b.offset and (both_dense or (a.shape, a.strides) == (b.shape, b.strides))
