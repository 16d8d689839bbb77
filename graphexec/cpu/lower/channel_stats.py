"""The statistics of batch, group and instance norms, and their gradient. Applying them is elementwise."""

from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.size import ceil_div, less, product, sample
from graphexec.ops.channel_norms import GroupMoments, JointMoments
from graphexec.ops.nchw_norms import NchwNormGradient
from graphexec.plan.lowering import Call, Declined

_FEWEST_SETS = 8  # for threads to share
_SMALLEST_PLANE = 16  # pixels; fewer leave lanes empty
_LARGEST_PLANE = 1 << 14  # more round too much in one sum
_STRETCH = 128  # pixels
_NCHW_STRETCH = 2048  # which is read twice, from L1


def lower_group_moments(planner: CpuPlanner, op: GroupMoments, call: Call) -> None:
    call.require(FLOAT32)
    x = planner.tensor(call.inputs[0])
    images = x.shape[0]
    pixels = product(x.shape[1:-1])
    channels = x.shape[-1]
    groups = op.groups
    size = channels // groups
    stretch = _STRETCH
    if pixels != 1 and x.transpose([0, -1, *range(1, len(x.shape) - 1)]).is_dense:
        # Each group lies in one piece, so it is an image of one channel.
        images = images * groups
        pixels = pixels * size
        channels = 1
        groups = 1
        stretch = _NCHW_STRETCH
    else:
        x = planner.dense(call.inputs[0])
    partial = planner.scratch(TensorType(FLOAT32, (images, ceil_div(pixels, stretch), 2, channels)))
    stretches = structs.Stretches(x=x, images=images, pixels=pixels, channels=channels, length=stretch, partial=partial)
    planner.emit("partial moments", stretches)
    mean, variance = map(planner.result, call.outputs)
    moments = structs.Moments(stretches=stretches, groups=groups, copies=size, mean=mean, variance=variance)
    planner.emit("moments", moments)


def lower_joint_moments(planner: CpuPlanner, op: JointMoments, call: Call) -> None:
    call.require(FLOAT32)
    x, upstream = map(planner.tensor, call.inputs)
    images, *space, channels = x.shape
    pixels = product(space)
    if not (x.is_dense and upstream.is_dense) or sample(channels) == 1 or less(pixels, 1):
        raise Declined("the images are empty, or lie in planes")
    partials = TensorType(FLOAT32, (images, ceil_div(pixels, _STRETCH), 2, channels))
    stretches = structs.Stretches(
        x=x,
        images=images,
        pixels=pixels,
        channels=channels,
        length=_STRETCH,
        partial=planner.scratch(partials),
        upstream=upstream,
        upstream_partial=planner.scratch(partials),
    )
    planner.emit("partial moments", stretches)
    mean, variance, sums, products = map(planner.result, call.outputs)
    moments = structs.Moments(stretches=stretches, groups=channels, copies=1, mean=mean, variance=variance)
    planner.emit("moments", moments.replace(upstream_sums=sums, products=products))


def lower_nchw_norm_gradient(planner: CpuPlanner, op: NchwNormGradient, call: Call) -> None:
    call.require(FLOAT32)
    images, channels, *space = call.inputs[1].shape
    groups = op.forward.groups
    if groups is None:
        sets = structs.BatchNormGradient(sets=channels, members=images, set_step=1, member_step=channels)
    else:
        members = channels // groups
        sets = structs.BatchNormGradient(sets=images * groups, members=members, set_step=members, member_step=1)
    pixels = product(space)
    if sample(sets.sets) < _FEWEST_SETS or less(pixels, _SMALLEST_PLANE) or less(_LARGEST_PLANE, pixels):
        raise Declined("the sets of planes are few, or the planes very small or large")
    upstream, x, gain = map(planner.dense, call.inputs)
    of_x, of_gain, of_offset = map(planner.result, call.outputs)
    arguments = sets.replace(
        upstream=upstream,
        x=x,
        gain=gain,
        epsilon=op.forward.epsilon,
        channels=channels,
        pixels=pixels,
        of_x=of_x,
        of_gain=of_gain,
        of_offset=of_offset,
    )
    planner.emit("nchw norm gradient", arguments)
