"""Convolution and pooling."""

from typing import Any

from graphexec._kernels.sliding import Gathering
from graphexec.cpu import post_ops, weights
from graphexec.cpu.matmul import batch_fields, lower_matmul
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, product
from graphexec.ops.matmul import MatMul
from graphexec.ops.views import reshape
from graphexec.ops.windows import Conv, Pool, Slide, Window
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.products import filter_stack, is_pointwise
from graphexec.plan.tensor import Tensor

_GATHERINGS = {"max": Gathering.LARGEST, "sum": Gathering.TOTAL, "mean": Gathering.MEAN}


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


def window_fields(window: Window, images: Tensor, channels: Dim) -> dict[str, Any]:
    """The Window struct."""
    absent = [(Slide(1), 1, 0)] * (3 - len(window))
    axes = [*absent, *zip(window, images.shape[1:], images.strides[1:], strict=False)]
    fields = {
        name: {
            "length": length,
            "positions": slide.positions(length),
            "taps": slide.taps,
            "stride": slide.stride,
            "dilation": slide.dilation,
            "before": slide.before,
            "step": step,
        }
        for name, (slide, length, step) in zip("zyx", axes, strict=True)
    }
    return {**fields, "image_step": images.strides[0], "channels": channels}


def _emit_sliding(planner: CpuPlanner, name: str, window: Window, call: Call, **arguments: Any) -> None:
    images = images_of(planner, window, call, in_place=True)
    planner.emit(
        "Sliding",
        name,
        window=window_fields(window, images, images.shape[-1]),
        images=images,
        lines=product(call.outputs[0].shape[:-2]),
        post=post_ops.encode(planner, call),
        **arguments,
    )


@lowering(Pool, post_ops=True)
def lower_pool(planner: CpuPlanner, op: Pool, call: Call) -> None:
    _emit_sliding(planner, f"{op.kind} pool", op.window, call, gathering=_GATHERINGS[op.kind])


@lowering(Conv, post_ops=True)
def lower_depthwise(planner: CpuPlanner, op: Conv, call: Call) -> None:
    filters = call.inputs[1]
    if filters.shape[-2:] != (1, op.groups):
        raise Declined("not one filter for each channel")
    _emit_sliding(planner, "depthwise", op.window, call, gathering=Gathering.WEIGHTED, weights=planner.dense(filters))


@lowering(Conv, post_ops=True)
def lower_pointwise(planner: CpuPlanner, op: Conv, call: Call) -> None:
    images, filters = call.inputs
    if not is_pointwise(op):
        raise Declined("the window is more than one pixel")
    lower_matmul(planner, MatMul(), call._replace(inputs=(images, reshape(filters, filters.shape[-2:]))))


@lowering(Conv, post_ops=True)
def lower_convolution(planner: CpuPlanner, op: Conv, call: Call) -> None:
    images, filters = images_of(planner, op.window, call, in_place=False), call.inputs[1]
    stack = filter_stack(filters, op.groups)
    channels, (_, depth, columns) = filters.shape[-2], stack.shape
    unpacked: dict[str, Any]
    if stack.data and stack.data.size:
        packed = weights.packed(planner, stack)
        panels, name, unpacked = packed.panels, f"convolution {packed.format}", {"batch_strides": [1]}
    else:
        b = planner.tensor(stack)
        panels, name = {"depth": depth, "columns": columns}, "convolution"
        strides = {"batch_strides": [b.strides[0]], "row_stride": b.strides[1], "column_stride": b.strides[2]}
        unpacked = {"data": b, **strides}
    planner.emit(
        "Gemm",
        name,
        rows=product(call.outputs[0].shape[:-1]),
        a={"data": images, "batch_strides": [channels]},
        window=window_fields(op.window, images, channels),
        b=panels,
        unpacked_b=unpacked,
        side_by_side=True,
        post=post_ops.encode(planner, call, overwrites_residual=True),
        **batch_fields((op.groups,)),
    )
