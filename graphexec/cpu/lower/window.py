"""The sliding window that convolution and pooling share."""

from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ops.windows import Slide, Window
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Buffer, Tensor


def require_window(window: Window, call: Call) -> None:
    call.require(FLOAT32)
    _require_few_axes(window)


def _require_few_axes(window: Window) -> None:
    if len(window) > 3:
        raise Declined("more than three spatial axes")


def images_of(planner: CpuPlanner, window: Window, call: Call, in_place: bool) -> Tensor:
    """The node's first input with contiguous channels, if a float32 kernel with a Window can take it."""
    require_window(window, call)
    post_ops.check(call, in_place)
    return with_contiguous_channels(planner, window, call.inputs[0])


def with_contiguous_channels(planner: CpuPlanner, window: Window, images: Value) -> Tensor:
    _require_few_axes(window)
    return planner.laid_out(images, lambda tensor: tensor.has_contiguous_rows)


def kernel_window(window: Window, images: Tensor, channels: Dim) -> structs.Window:
    absent = [(Slide(1), 1, 0)] * (3 - len(window))
    z, y, x = (
        structs.Axis(
            length=length,
            positions=slide.positions(length),
            taps=slide.taps,
            stride=slide.stride,
            dilation=slide.dilation,
            before=slide.before,
            step=step,
        )
        for slide, length, step in [*absent, *zip(window, images.shape[1:], images.strides[1:], strict=False)]
    )
    return structs.Window(z=z, y=y, x=x, image_step=images.strides[0], channels=channels)


def adapted_window(window: Window, call: Call, channels: Dim) -> structs.Window:
    """For a kernel within the NCHW adapter, which sets the steps."""
    return kernel_window(window, Tensor.dense(Buffer(0), call.inputs[0].type), channels)
