"""Pooling over regions of interest."""

from graphexec._kernels.nn.roi_pool import RoiMode
from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32
from graphexec.ops.regions import RoiPool
from graphexec.plan.lowering import Call

_MODES = {"mean": RoiMode.ALIGNED_MEAN, "max": RoiMode.ALIGNED_MAXIMUM, "pixel max": RoiMode.PIXEL_MAXIMUM}


def lower_roi_pool(planner: CpuPlanner, op: RoiPool, call: Call) -> None:
    call._replace(inputs=call.inputs[:2]).require(FLOAT32)
    x, regions, images = call.inputs
    batch, height, width, channels = x.shape
    arguments = structs.RoiPool(
        x=planner.dense(x),
        regions=planner.dense(regions),
        images=planner.dense(images),
        out=planner.result(call.outputs[0]),
        mode=_MODES[op.kind],
        batch=batch,
        height=height,
        width=width,
        channels=channels,
        count=images.size,
        down=op.bins[0],
        across=op.bins[1],
        samples=op.samples,
    )
    planner.emit("roi pool", arguments)
