"""Lets windows read and write images that lie in planes or in blocks of channels, without a copy of the whole."""

from typing import Any, NamedTuple

from graphexec._kernels.panels import VECTOR_LANES
from graphexec.cpu import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, product, sample
from graphexec.plan.lowering import Call, before_reshape
from graphexec.plan.tensor import Tensor


class Blocks(NamedTuple):
    """The Blocks struct."""

    data: Tensor
    image_step: Dim
    pixel_step: Dim
    block_step: Dim
    channel_step: Dim

    @property
    def is_channels_last(self) -> bool:
        return (self.block_step, self.channel_step) == (VECTOR_LANES, 1)

    @property
    def is_blocked(self) -> bool:
        return self.channel_step == 1 and not self.is_channels_last


def _blocks(tensor: Tensor, shape: Shape) -> Blocks | None:
    """`tensor` holds the elements of channels-last images of `shape`, in any shape of its own."""
    images, pixels, channels = shape[0], product(shape[1:-1]), shape[-1]
    if plain := tensor.reshape((images, pixels, channels)):
        image_step, pixel_step, channel_step = plain.strides
        return Blocks(tensor, image_step, pixel_step, VECTOR_LANES * channel_step, channel_step)
    if channels % VECTOR_LANES == 0 and (
        split := tensor.reshape((images, pixels, channels // VECTOR_LANES, VECTOR_LANES))
    ):
        return Blocks(tensor, *split.strides)
    return None


def as_given(planner: CpuPlanner, images: Value) -> Blocks | None:
    return _blocks(planner.tensor(before_reshape(images)), images.shape)


def as_wanted(planner: CpuPlanner, images: Value) -> Blocks | None:
    """Where a result belongs, if it is an output in another layout."""
    place = planner.output_places.get(images)
    return place and _blocks(place, images.shape)


def suits_slabs(planner: CpuPlanner, images: Value) -> bool:
    given = as_given(planner, images) if images.ndim == 4 and sample(images.shape[-1]) >= VECTOR_LANES else None
    return given is not None and not given.is_channels_last


def emit_slabs(planner: CpuPlanner, name: str, call: Call, kernel: str, nested: dict[str, Any]) -> None:
    """`nested` are the arguments of the `kernel` that runs on each slab, but for its images and post-ops."""
    images, (output,) = call.inputs[0], call.outputs
    post = post_ops.encode(planner, call)
    source = as_given(planner, images)
    target = as_wanted(planner, output) or _blocks(post["out"], output.shape)
    assert source
    assert target
    planner.alias(output, target.data)
    planner.emit(
        "Slabs",
        f"{name} in slabs",
        source=source._asdict(),
        target=target._asdict(),
        images=images.shape[0],
        channels=images.shape[-1],
        **{kernel: nested | {"post": post_ops.left_in_place(post)}},
    )
