"""Fuses a depthwise convolution or a pooling with the steps around it, where what they pass would outgrow L2."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

from graphexec._kernels.conv.depthwise_pool import Gathering
from graphexec._kernels.runtime.cpu_info import L2_BYTES
from graphexec.cpu.chain import post_ops
from graphexec.cpu.cost_model import limit_growth
from graphexec.cpu.structs import DepthwisePool, Direct, FusedDepthwiseBlock, Gemm, Map, PixelMap
from graphexec.ir.size import product, sample
from graphexec.plan.arguments import Struct, buffers_in
from graphexec.plan.lowering import Step
from graphexec.plan.tensor import Buffer, Tensor

Stage = TypeVar("Stage", bound=Gemm | Direct | DepthwisePool)

_LARGEST_WEIGHTS = L2_BYTES // 4  # they must stay in L2 from band to band
_SMALLEST_PASSED = L2_BYTES // 8
_LEAST_SLABS = 4  # for each thread, which computes again those that overlap its neighbours'


def fuse(steps: list[Step], threads: int) -> list[Step]:
    _guard_small_pairs(steps)
    uses = Counter(buffer for step in steps for buffer in step.buffers)
    result: list[Step] = []
    for step in steps:
        if result and (fused := _fused(result[-1], step, uses, threads)):
            result[-1] = fused
        else:
            result.append(step)
    return result


def _guard_small_pairs(steps: list[Step]) -> None:
    """Steps that pass too little to be fused will want to be, once that has outgrown L2."""
    for first, second in pairwise(step.arguments for step in steps):
        if any(_small_product(a) and _window(b, threads=0) for a, b in ((first, second), (second, first))):
            nbytes = _result(first).buffer.nbytes
            if sample(nbytes) < _SMALLEST_PASSED:
                limit_growth(nbytes, L2_BYTES // 2)


def _fused(first: Step, second: Step, uses: Counter[Buffer], threads: int) -> Step | None:
    block = _block(first.arguments, second.arguments, threads)
    if block is None:
        return None
    passed = _result(first.arguments).buffer
    buffers = buffers_in(block)
    is_private = passed.home == "arena" and uses[passed] == 2 and passed not in buffers
    if not is_private or sample(passed.nbytes) < (0 if first.nested else _SMALLEST_PASSED):
        return None
    # The block reads ahead of what it writes, so its result cannot take over an input's memory.
    _result(second.arguments).buffer.may_replace = None
    return replace(
        second,
        arguments=block,
        implementation=f"{first.implementation} > {second.implementation}",
        buffers=buffers,
        nested=(*first.nested, first.node),
        needs=(first.needs | second.needs) - {first.number},
    )


def _block(first: Struct, second: Struct, threads: int) -> FusedDepthwiseBlock | None:
    """Both kernels as one, if the second reads just what the first makes."""
    if isinstance(first, Map) and (middle := _window(second, threads)):
        mapped = _pixel_map(first, middle.images)
        return FusedDepthwiseBlock(mapped=mapped, middle=middle.replace(images=None)) if mapped else None
    if (before := _small_product(first)) and (middle := _window(second, threads)):
        if middle.images != _result(before):
            return None
        block = FusedDepthwiseBlock(middle=middle.replace(images=None))
        if isinstance(before, Gemm):
            return block.replace(before=_left_in_place(before))
        return block.replace(stem=_left_in_place(before))
    if middle := _window(first, threads):
        first = FusedDepthwiseBlock(middle=middle)
    after = _small_product(second)
    if not (isinstance(first, FusedDepthwiseBlock) and isinstance(after, Gemm)) or after.window:
        return None
    if after.a.data != first.middle.post.out:  # which a block that is complete has not
        return None
    return first.replace(middle=_left_in_place(first.middle), after=after.replace(a=after.a.replace(data=None)))


def _pixel_map(step: Map, images: Tensor | None) -> PixelMap | None:
    """Elementwise maths that makes just these images, in order."""
    chain = step.chain
    target = chain.streams[-1].data
    if not (images and target and images.is_dense and target.is_dense) or step.copied_bytes:
        return None
    lies_alike = (images.buffer, images.offset, images.type.nbytes) == (
        target.buffer,
        target.offset,
        target.type.nbytes,
    )
    if not lies_alike or not (step.rows == 1 or step.columns == images.shape[-1]):
        return None
    pixels = product(images.shape[:-1])
    return PixelMap(chain=post_ops.into_head(chain), pixels=pixels, is_one_row=step.rows == 1)


def _small_product(arguments: Struct) -> Gemm | Direct | None:
    if not isinstance(arguments, Gemm | Direct) or arguments.matrices != 1 or arguments.post.out is None:
        return None
    weights = arguments.b.data
    return arguments if weights and sample(weights.buffer.nbytes) <= _LARGEST_WEIGHTS else None


def _window(arguments: Struct, threads: int) -> DepthwisePool | None:
    if not isinstance(arguments, DepthwisePool) or arguments.gathering >= Gathering.WEIGHTED_INT8:
        return None
    if not arguments.images or len(arguments.images.shape) < 4:  # a signal is a single line
        return None
    slabs = arguments.images.shape[0] * arguments.window.y.positions
    return arguments if sample(slabs) >= _LEAST_SLABS * threads else None


def _result(arguments: Struct) -> Tensor:
    if isinstance(arguments, Map):
        target = arguments.chain.streams[-1].data
        assert target
        return target
    stage = arguments.middle if isinstance(arguments, FusedDepthwiseBlock) else arguments
    assert isinstance(stage, Gemm | Direct | DepthwisePool)
    assert stage.post.out
    return stage.post.out


def _left_in_place(stage: Stage) -> Struct:
    return stage.replace(post=post_ops.left_in_place(stage.post))
