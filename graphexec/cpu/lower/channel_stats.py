"""The statistics of batch, group and instance norms, and their gradient. Applying them is elementwise."""

from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, ceil_div, less, product, sample
from graphexec.ops.channel_norms import GroupMoments, JointMoments
from graphexec.ops.nchw_norms import NchwNormGradient
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Tensor
from graphexec.rewrite.shapes import axis_order

_FEWEST_SETS = 8  # for threads to share
_SMALLEST_PLANE = 16  # pixels; fewer leave lanes empty
_LARGEST_PLANE = 1 << 14  # more round too much in one sum
_STRETCH = 128  # pixels
_NCHW_STRETCH = 2048  # which is read twice, from L1


def _is_in_planes(x: Tensor) -> bool:
    return product(x.shape[1:-1]) != 1 and x.transpose([0, -1, *range(1, len(x.shape) - 1)]).is_dense


def _moments(planner: CpuPlanner, x: Tensor, groups: Dim, upstream: Tensor | None = None) -> structs.Moments:
    """Emit the sums over stretches, and describe the step that combines them, but for its results."""
    images, *space, channels = x.shape
    pixels = product(space)
    size = channels // groups
    stretches = structs.Stretches(images=images, pixels=pixels, channels=channels, length=_STRETCH)
    if _is_in_planes(x):  # each group lies in one piece, so it is an image of one channel
        stretches = structs.Stretches(images=images * groups, pixels=pixels * size, channels=1, length=_NCHW_STRETCH)
        groups = 1
    partials = TensorType(
        FLOAT32, (stretches.images, ceil_div(stretches.pixels, stretches.length), 2, stretches.channels)
    )
    stretches = stretches.replace(x=x, partial=planner.scratch(partials))
    if upstream:
        stretches = stretches.replace(upstream=upstream, upstream_partial=planner.scratch(partials))
    planner.emit("partial moments", stretches)
    return structs.Moments(stretches=stretches, groups=groups, copies=size)


def lower_group_moments(planner: CpuPlanner, op: GroupMoments, call: Call) -> None:
    call.require(FLOAT32)
    x = planner.laid_out(call.inputs[0], lambda tensor: tensor.is_dense or _is_in_planes(tensor))
    moments = _moments(planner, x, op.groups)
    mean, variance = map(planner.result, call.outputs)
    planner.emit("moments", moments.replace(mean=mean, variance=variance))


def lower_joint_moments(planner: CpuPlanner, op: JointMoments, call: Call) -> None:
    call.require(FLOAT32)
    x, upstream = map(planner.tensor, call.inputs)
    lie_alike = _is_in_planes(upstream) if _is_in_planes(x) else x.is_dense and upstream.is_dense
    if not lie_alike or less(product(x.shape[1:]), 1):
        raise Declined("the images are empty, or lie in different layouts")
    moments = _moments(planner, x, x.shape[-1], upstream)
    mean, variance, sums, products = map(planner.result, call.outputs)
    planner.emit("moments", moments.replace(mean=mean, variance=variance, upstream_sums=sums, products=products))


def suits_one_kernel(op: NchwNormGradient, x: Value) -> bool:
    images, channels, *space = x.shape
    sets = channels if op.forward.groups is None else images * op.forward.groups
    if axis_order(x) or sample(sets) < _FEWEST_SETS:
        return False
    return not (less(product(space), _SMALLEST_PLANE) or less(_LARGEST_PLANE, product(space)))


def lower_nchw_norm_gradient(planner: CpuPlanner, op: NchwNormGradient, call: Call) -> None:
    call.require(FLOAT32)
    if not suits_one_kernel(op, call.inputs[1]):
        raise Declined("the images are not in planes, or those are few, or very small or large")
    images, channels, *space = call.inputs[1].shape
    groups = op.forward.groups
    if groups is None:
        sets = structs.BatchNormGradient(sets=channels, members=images, set_step=1, member_step=channels)
    else:
        members = channels // groups
        sets = structs.BatchNormGradient(sets=images * groups, members=members, set_step=members, member_step=1)
    upstream, x, gain = map(planner.dense, call.inputs)
    of_x, of_gain, of_offset = map(planner.result, call.outputs)
    arguments = sets.replace(
        upstream=upstream,
        x=x,
        gain=gain,
        epsilon=op.forward.epsilon,
        channels=channels,
        pixels=product(space),
        of_x=of_x,
        of_gain=of_gain,
        of_offset=of_offset,
    )
    planner.emit("nchw norm gradient", arguments)
