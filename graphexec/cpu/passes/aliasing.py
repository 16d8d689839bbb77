"""Whether a plan is still right when its caller passes an input's memory for an output."""

from collections.abc import Sequence

from graphexec.cpu import structs
from graphexec.ir.size import product
from graphexec.plan.arguments import Struct, tensors_in
from graphexec.plan.lowering import Step
from graphexec.plan.plan import Update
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


def updates(steps: Sequence[Step]) -> list[Update]:
    """Scatters into an input, and concatenations that begin with one."""
    found = []
    for place, step in enumerate(steps):
        match _copied(step.arguments):
            case [source, target] if source.buffer.home == "input" and target.buffer.home == "output":
                is_whole = source.type.nbytes == source.buffer.nbytes
                is_prefix = all(tensor.is_dense and tensor.offset == 0 for tensor in (source, target))
                if is_whole and is_prefix and _is_read_first(steps, step, source.buffer, target.buffer):
                    copy = place if isinstance(step.arguments, structs.Map) else -1
                    found.append(Update(source.buffer.index, target.buffer.index, copy))
    return found


def _copied(arguments: Struct) -> list[Tensor]:
    """The source and the target of a copy, or of the first that a concatenation makes."""
    if isinstance(arguments, structs.Join) and arguments.rows == 1:
        return [tensors_in(arguments.parts)[0], *tensors_in(arguments.replace(parts=[]))]
    if isinstance(arguments, structs.Map) and arguments.copied_bytes:
        tensors = sorted(set(tensors_in(arguments)), key=lambda tensor: tensor.buffer.home)
        return tensors if len({tensor.shape for tensor in tensors}) == 1 else []
    return []


def _is_read_first(steps: Sequence[Step], copy: Step, source: Buffer, target: Buffer) -> bool:
    """Whether, but for `copy`, all that reads `source` has ended before any step that touches `target` begins."""
    start = 0
    is_touched = False
    while start < len(steps):
        phase = steps[start : start + 1 + steps[start].beside]
        buffers = [buffer for step in phase if step is not copy for buffer in step.buffers]
        is_touched |= target in buffers
        if is_touched and source in buffers:
            return False
        start += len(phase)
    return True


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
