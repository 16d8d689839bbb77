"""The statistics of group and instance norms. Applying them is elementwise."""

from graphexec._kernels.moments import STRETCH
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.size import ceil_div, product
from graphexec.ops.channel_norms import GroupMoments
from graphexec.plan.lowering import Call


@lowering(GroupMoments)
def lower_group_moments(planner: CpuPlanner, op: GroupMoments, call: Call) -> None:
    call.require(FLOAT32)
    x = planner.dense(call.inputs[0])
    images, pixels, channels = x.shape[0], product(x.shape[1:-1]), x.shape[-1]
    partial = planner.scratch(TensorType(FLOAT32, (images, ceil_div(pixels, STRETCH), 2, channels)))
    stretches = {"x": x, "images": images, "pixels": pixels, "channels": channels, "partial": partial}
    planner.emit("Stretches", "partial moments", **stretches)
    results = dict(zip(("mean", "inverse_deviation"), map(planner.result, call.outputs), strict=True))
    planner.emit("Moments", "moments", stretches=stretches, groups=op.groups, epsilon=op.epsilon, **results)
