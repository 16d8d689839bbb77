"""Pooling and depthwise convolution, and the windows that all convolutions share."""

from typing import Any

from graphexec._kernels.conv.depthwise_pool import Gathering
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower import nchw_adapter
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, less, product, sample
from graphexec.ops.backward.conv import DepthwiseTranspose
from graphexec.ops.backward.pool import MaxPoolGradient, MaxPoolIndices
from graphexec.ops.views import transpose
from graphexec.ops.windows import Conv, Pool, Slide, Window
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Buffer, Tensor

_LONG_LINE = 48  # pixels
_SLAB = 1 << 18  # elements of the planes that are transposed together, at most
_SLAB_CHANNELS = 32  # more would leave the threads of a single image uneven shares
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


def slab_window_fields(window: Window, call: Call, channels: Dim) -> dict[str, Any]:
    """The steps are left to the kernel."""
    return window_fields(window, Tensor.dense(Buffer(0), call.inputs[0].type), channels)


def _emit_depthwise_pool(planner: CpuPlanner, name: str, window: Window, call: Call, **arguments: Any) -> None:
    require_window(window, call)
    post_ops.check(call, in_place=True)
    if nchw_adapter.suits_nchw_adapter(planner, call.inputs[0]):
        geometry = slab_window_fields(window, call, call.inputs[0].shape[-1])
        post, result = nchw_adapter.post_ops_in_slabs(planner, call)
        sliding = {"window": geometry, "post": post, **arguments}
        nchw_adapter.emit_nchw_adapter(planner, name, call.inputs[0], result, sliding=sliding)
        return
    images = with_contiguous_channels(planner, window, call.inputs[0])
    planner.emit(
        "DepthwisePool",
        name,
        window=window_fields(window, images, images.shape[-1]),
        images=images,
        lines=product(call.outputs[0].shape[:-2]),
        post=post_ops.encode(planner, call),
        **arguments,
    )


@lowering(Pool, post_ops=True)
def lower_pool(planner: CpuPlanner, op: Pool, call: Call) -> None:
    _emit_depthwise_pool(planner, f"{op.kind} pool", op.window, call, gathering=_GATHERINGS[op.kind])


@lowering(MaxPoolGradient, MaxPoolIndices)
def lower_max_pool_winners(planner: CpuPlanner, op: MaxPoolGradient | MaxPoolIndices, call: Call) -> None:
    require_window(op.window, call)
    images, (output,) = call.inputs[0], call.outputs
    *shape, channels = images.shape
    if not less(product(shape[1:]), 2**31):
        raise Declined("the pixels' numbers do not fit 32 bits")
    planar, order = [0, images.ndim - 1, *range(1, images.ndim - 1)], list(range(images.ndim))
    planes: Dim = 0
    if planner.tensor(images).transpose(planar).is_dense:
        slab = min(_SLAB // max(sample(product(shape[1:])), 1) // 16 * 16, _SLAB_CHANNELS)
        if isinstance(op, MaxPoolGradient) and min(slab, sample(channels)) >= 16:
            order, planes, channels = planar, channels, slab
        elif sample(channels) < 16 or sample(shape[-1]) >= _LONG_LINE:  # short lines are cheaper to transpose
            order, shape[0], channels = planar, shape[0] * channels, 1
    x, *gradient = (planner.dense(transpose(value, order)) for value in call.inputs)
    out, window = planner.result(output, order), window_fields(op.window, planner.tensor(images), channels)
    name, results = ("gradient", {"gradient": gradient[0], "out": out}) if gradient else ("indices", {"indices": out})
    planner.emit("MaxGradient", f"max pool {name}", window=window, images=shape[0], planes=planes, x=x, **results)


@lowering(Conv, post_ops=True)
def lower_depthwise(planner: CpuPlanner, op: Conv, call: Call) -> None:
    filters = call.inputs[1]
    if filters.shape[-2:] != (1, op.groups):
        raise Declined("not one filter for each channel")
    _emit_depthwise_pool(
        planner, "depthwise", op.window, call, gathering=Gathering.WEIGHTED, weights=planner.dense(filters)
    )


@lowering(DepthwiseTranspose)
def lower_depthwise_transpose(planner: CpuPlanner, op: DepthwiseTranspose, call: Call) -> None:
    require_window(op.window, call)
    (x, filters, bias), out = map(planner.dense, call.inputs), planner.result(call.outputs[0])
    window = window_fields(op.window, out, x.shape[-1])
    for name, length in zip("xyz", reversed(x.shape[1:-1]), strict=False):
        window[name]["positions"] = length
    lines = product(out.shape[:-2])
    planner.emit(
        "DepthwiseTranspose",
        "depthwise transpose",
        window=window,
        lines=lines,
        x=x,
        weights=filters,
        bias=bias,
        out=out,
    )
