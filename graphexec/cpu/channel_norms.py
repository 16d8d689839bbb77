"""The statistics of batch, group and instance norms. Applying them is elementwise."""

from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.size import ceil_div, product
from graphexec.ops.channel_norms import GroupMoments
from graphexec.plan.lowering import Call

_STRETCH = 128  # pixels
_PLANAR_STRETCH = 2048  # which is read twice, from L1


@lowering(GroupMoments)
def lower_group_moments(planner: CpuPlanner, op: GroupMoments, call: Call) -> None:
    call.require(FLOAT32)
    x = planner.tensor(call.inputs[0])
    images, pixels, channels, groups = x.shape[0], product(x.shape[1:-1]), x.shape[-1], op.groups
    size, stretch = channels // groups, _STRETCH
    if pixels != 1 and x.transpose([0, -1, *range(1, len(x.shape) - 1)]).is_dense:
        # Each group lies in one piece, so it is an image of one channel.
        images, pixels, channels, groups, stretch = images * groups, pixels * size, 1, 1, _PLANAR_STRETCH
    else:
        x = planner.dense(call.inputs[0])
    partial = planner.scratch(TensorType(FLOAT32, (images, ceil_div(pixels, stretch), 2, channels)))
    stretches = {
        "x": x,
        "images": images,
        "pixels": pixels,
        "channels": channels,
        "length": stretch,
        "partial": partial,
    }
    planner.emit("Stretches", "partial moments", **stretches)
    results = dict(zip(("mean", "variance"), map(planner.result, call.outputs), strict=True))
    planner.emit("Moments", "moments", stretches=stretches, groups=groups, copies=size, **results)
