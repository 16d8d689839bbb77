"""Lets windows read and write NCHW images, or those in blocks of channels, without a copy of the whole."""

from typing import NamedTuple

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, product, sample
from graphexec.ops.movement import Pad
from graphexec.ops.views import View, Walk
from graphexec.plan.lowering import Call, Declined, before_reshape
from graphexec.plan.tensor import Tensor

_BLOCK_WIDTHS = [vectors * VECTOR_LANES for vectors in (1, 2, 4)]
_SLAB_VECTORS = 5  # they share the finding of each patch; an odd number spreads pixels over the cache's sets


class Blocks(NamedTuple):
    """Where images lie, as blocks of channels."""

    data: Tensor
    image_step: Dim
    pixel_step: Dim
    block_step: Dim
    channel_step: Dim
    width: int = VECTOR_LANES  # the channels of a block
    padding: int = 0  # how many of them the last block lacks

    @property
    def is_nhwc(self) -> bool:
        return (self.block_step, self.channel_step) == (self.width, 1)

    @property
    def is_blocked(self) -> bool:
        return bool(self.block_step != self.width * self.channel_step)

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
    for width in _BLOCK_WIDTHS:
        split = channels % width == 0 and tensor.reshape((images, pixels, channels // width, width))
        if split and split.has_contiguous_rows:
            image_step, pixel_step, block_step, channel_step = split.strides
            return Blocks(tensor, image_step, pixel_step, block_step, channel_step, width)
    return None


def _ragged_blocks(tensor: Tensor, padded: Value, images: Value) -> Blocks | None:
    """Where `images` lie, if `tensor` holds them with the padding that fills their last block."""
    blocks = _blocks(tensor, padded.shape)
    padding = padded.shape[-1] - images.shape[-1]
    if blocks and blocks.is_blocked and isinstance(padding, int) and padding < blocks.width:
        return blocks._replace(padding=padding)
    return None


def with_padding(images: Value) -> Value:
    """The images of which these are the first channels, or else these."""
    if images.op == View((0,) * images.ndim, tuple(Walk(axis, length) for axis, length in enumerate(images.shape))):
        whole = images.node.inputs[0]
        return whole if whole.shape[:-1] == images.shape[:-1] else images
    return images


def as_given(planner: CpuPlanner, images: Value) -> Blocks | None:
    """Where images lie. This copies nothing, as asking for their tensor would if they are blocked."""
    padded = with_padding(images)
    ragged = _ragged_blocks(planner.tensor(before_reshape(padded)), padded, images)
    return ragged or _blocks(planner.tensor(before_reshape(images)), images.shape)


def as_wanted(planner: CpuPlanner, images: Value) -> Blocks | None:
    """Where a result belongs, if it is an output in another layout. Whoever stores it there zeroes the padding."""
    if (padded := planner.padded_outputs.get(images)) is not None:
        return _ragged_blocks(planner.output_places[padded], padded, images)
    place = planner.output_places.get(images)
    return place and _blocks(place, images.shape)


def lower_stored_padding(planner: CpuPlanner, op: Pad, call: Call) -> None:
    stored = planner.tensor(call.inputs[0])
    if stored != planner.output_places.get(call.outputs[0]):
        raise Declined("its operand was not stored in blocks")
    planner.alias(call.outputs[0], stored)


def suits_nchw_adapter(planner: CpuPlanner, images: Value) -> bool:
    given = as_given(planner, images) if images.ndim == 4 and sample(images.shape[-1]) >= VECTOR_LANES else None
    return given is not None and not given.is_nhwc


def emit_nchw_adapter(
    planner: CpuPlanner, name: str, images: Value, result: Blocks | None, adapter: structs.NchwAdapter
) -> None:
    """`adapter` has only its nested kernel so far, and any number of vectors that this needs in a slab."""
    source = as_given(planner, images)
    assert source
    assert result
    vectors = adapter.vectors or (1 if source.is_blocked or result.is_blocked else _SLAB_VECTORS)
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
