"""Whether a plan is still right when its caller passes an input's memory for the first output."""

from collections.abc import Sequence

from graphexec.cpu import structs
from graphexec.ir.size import product
from graphexec.plan.arguments import Struct, tensors_in
from graphexec.plan.lowering import Step
from graphexec.plan.tensor import Buffer, Tensor


def can_overwrite(steps: Sequence[Step], index: int) -> bool:
    def is_input(buffer: Buffer) -> bool:
        return (buffer.home, buffer.index) == ("input", index)

    def is_output(buffer: Buffer) -> bool:
        return (buffer.home, buffer.index) == ("output", 0)

    first = next(place for place, step in enumerate(steps) if any(map(is_output, step.buffers)))
    phase = next(place for place, step in enumerate(steps) if place + step.beside >= first)
    if any(is_input(buffer) for step in (*steps[phase:first], *steps[first + 1 :]) for buffer in step.buffers):
        return False
    elementwise, others = _reads(steps[first].arguments)
    if any(is_input(tensor.buffer) for tensor in others):
        return False
    targets = [tensor for tensor in elementwise if is_output(tensor.buffer)]
    return all(_alike(tensor, targets[0]) for tensor in elementwise if is_input(tensor.buffer))


def _reads(arguments: Struct) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors of which each element is read before the result's is written and never after, and the others."""
    if isinstance(arguments, structs.Map):
        return tensors_in(arguments), []
    if isinstance(arguments, structs.Gemm):
        post = arguments.post
        late = structs.PostOps(chain=post.chain if post.in_place else None)  # it runs after the result is stored
        return tensors_in(post), tensors_in(arguments.replace(post=late))
    return [], tensors_in(arguments)


def _alike(a: Tensor, b: Tensor) -> bool:
    both_dense = a.is_dense and b.is_dense and product(a.shape) == product(b.shape)
    return a.offset == b.offset and (both_dense or (a.shape, a.strides) == (b.shape, b.strides))
