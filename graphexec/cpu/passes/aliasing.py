"""Whether a plan is still right when its caller passes an input's memory for the first output."""

from collections.abc import Sequence

from graphexec.cpu import structs
from graphexec.ir.size import product
from graphexec.plan.arguments import Struct, tensors_in
from graphexec.plan.lowering import Step
from graphexec.plan.tensor import Buffer, Tensor


def overwritable_inputs(steps: Sequence[Step], inputs: int) -> list[int]:
    first = next((place for place, step in enumerate(steps) if any(map(_is_first_output, step.buffers))), None)
    if first is None:
        return []
    phase = next(place for place, step in enumerate(steps) if place + step.beside >= first)
    elementwise, others = _reads(steps[first].arguments)
    targets = [tensor for tensor in elementwise if _is_first_output(tensor.buffer)]
    unsafe = [buffer for step in (*steps[phase:first], *steps[first + 1 :]) for buffer in step.buffers]
    unsafe += [tensor.buffer for tensor in others]
    unsafe += [tensor.buffer for tensor in elementwise if not (targets and _alike(tensor, targets[0]))]
    return sorted(set(range(inputs)) - {buffer.index for buffer in unsafe if buffer.home == "input"})


def _is_first_output(buffer: Buffer) -> bool:
    return buffer.home == "output" and buffer.index == 0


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
