"""Lets windows read and write NCHW images, or those in blocks of channels, without a copy of the whole."""

from typing import NamedTuple

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, product, sample
from graphexec.plan.lowering import Call, before_reshape
from graphexec.plan.tensor import Tensor

_SLAB_VECTORS = 5  # they share the finding of each patch; an odd number spreads pixels over the cache's sets


class Blocks(NamedTuple):
    """Where images lie, as vectors of channels."""

    data: Tensor
    image_step: Dim
    pixel_step: Dim
    block_step: Dim
    channel_step: Dim

    @property
    def is_nhwc(self) -> bool:
        return (self.block_step, self.channel_step) == (VECTOR_LANES, 1)

    @property
    def is_blocked(self) -> bool:
        return bool(self.block_step != VECTOR_LANES * self.channel_step)

    @property
    def struct(self) -> structs.Blocks:
        return structs.Blocks(**self._asdict())


def _blocks(tensor: Tensor, shape: Shape) -> Blocks | None:
    """`tensor` holds the elements of NHWC images of `shape`, in any shape of its own."""
    images = shape[0]
    pixels = product(shape[1:-1])
    channels = shape[-1]
    if plain := tensor.reshape((images, pixels, channels)):
        image_step, pixel_step, channel_step = plain.strides
        return Blocks(tensor, image_step, pixel_step, VECTOR_LANES * channel_step, channel_step)
    split = channels % VECTOR_LANES == 0 and tensor.reshape((images, pixels, channels // VECTOR_LANES, VECTOR_LANES))
    return Blocks(tensor, *split.strides) if split and split.has_contiguous_rows else None


def as_given(planner: CpuPlanner, images: Value) -> Blocks | None:
    """Where images lie. This copies nothing, as asking for their tensor would if they are blocked."""
    return _blocks(planner.tensor(before_reshape(images)), images.shape)


def as_wanted(planner: CpuPlanner, images: Value) -> Blocks | None:
    """Where a result belongs, if it is an output in another layout."""
    place = planner.output_places.get(images)
    return place and _blocks(place, images.shape)


def suits_nchw_adapter(planner: CpuPlanner, images: Value) -> bool:
    given = as_given(planner, images) if images.ndim == 4 and sample(images.shape[-1]) >= VECTOR_LANES else None
    return given is not None and not given.is_nhwc


def emit_nchw_adapter(
    planner: CpuPlanner, name: str, images: Value, result: Blocks | None, adapter: structs.NchwAdapter
) -> None:
    """`adapter` has only its nested kernel so far."""
    source = as_given(planner, images)
    assert source
    assert result
    vectors = 1 if source.is_blocked or result.is_blocked else _SLAB_VECTORS
    sides = adapter.replace(source=source.struct, result=result.struct)
    planner.emit(f"{name} in slabs", sides.replace(images=images.shape[0], channels=images.shape[-1], vectors=vectors))


def adapted_post_ops(planner: CpuPlanner, call: Call) -> tuple[structs.PostOps, Blocks | None]:
    """The post-ops of a nested kernel, and where its results go."""
    (output,) = call.outputs
    post = post_ops.encode(planner, call)
    if wanted := as_wanted(planner, output):
        planner.alias(output, wanted.data)
    assert post.out
    return post_ops.left_in_place(post), wanted or _blocks(post.out, output.shape)
