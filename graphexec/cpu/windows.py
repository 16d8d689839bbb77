"""Convolution and pooling."""

import math
from typing import Any

from graphexec._kernels.panels import VECTOR_LANES, Storage
from graphexec._kernels.sliding import Gathering
from graphexec.cpu import post_ops, weights
from graphexec.cpu.matmul import batch_fields, lower_matmul
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, product, sample, specialise
from graphexec.ops.conv_adjoints import DepthwiseTranspose
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import pad_axis
from graphexec.ops.pool_adjoints import MaxPoolGradient, MaxPoolIndices
from graphexec.ops.views import reshape, swapaxes
from graphexec.ops.windows import Conv, Pool, Slide, Window
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.products import filter_stack, is_pointwise
from graphexec.plan.tensor import Tensor

_GATHERINGS = {"max": Gathering.LARGEST, "sum": Gathering.TOTAL, "mean": Gathering.MEAN}
_MANY_FILTERS = 64  # of a group
_FEWEST_ROWS = 16  # two tiles
_ROWS_TO_REPAY_PACKING = 1024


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


def group_fields(groups: int, weights_shape: Shape) -> dict[str, Any]:
    """The Groups struct."""
    channels, filters, bundled = weights_shape[-2], weights_shape[-1] // groups, 1
    if groups > 1:
        bundled = max(min(VECTOR_LANES // max(specialise(channels), specialise(filters), 1), groups), 1)
    return {"count": groups, "channels": channels, "filters": filters, "bundled": bundled}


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


@lowering(MaxPoolGradient, MaxPoolIndices)
def lower_max_pool_winners(planner: CpuPlanner, op: MaxPoolGradient | MaxPoolIndices, call: Call) -> None:
    require_window(op.window, call)
    (x, *gradient), out = map(planner.dense, call.inputs), planner.result(call.outputs[0])
    window = window_fields(op.window, Tensor.dense(x.buffer, x.type), x.shape[-1])  # with tidy strides
    name, results = ("gradient", {"gradient": gradient[0], "out": out}) if gradient else ("indices", {"indices": out})
    planner.emit("MaxGradient", f"max pool {name}", window=window, images=x.shape[0], x=x, **results)


@lowering(Conv, post_ops=True)
def lower_depthwise(planner: CpuPlanner, op: Conv, call: Call) -> None:
    filters = call.inputs[1]
    if filters.shape[-2:] != (1, op.groups):
        raise Declined("not one filter for each channel")
    _emit_sliding(planner, "depthwise", op.window, call, gathering=Gathering.WEIGHTED, weights=planner.dense(filters))


@lowering(DepthwiseTranspose)
def lower_depthwise_transpose(planner: CpuPlanner, op: DepthwiseTranspose, call: Call) -> None:
    require_window(op.window, call)
    (x, filters, bias), out = map(planner.dense, call.inputs), planner.result(call.outputs[0])
    window = window_fields(op.window, out, x.shape[-1])
    for name, length in zip("xyz", reversed(x.shape[1:-1]), strict=False):
        window[name]["positions"] = length
    lines = product(out.shape[:-2])
    planner.emit(
        "Spreading", "depthwise transpose", window=window, lines=lines, x=x, weights=filters, bias=bias, out=out
    )


@lowering(Conv, post_ops=True)
def lower_pointwise(planner: CpuPlanner, op: Conv, call: Call) -> None:
    images, filters = call.inputs
    if not is_pointwise(op):
        raise Declined("the window is more than one pixel")
    lower_matmul(planner, MatMul(), call._replace(inputs=(images, reshape(filters, filters.shape[-2:]))))


def _gathering_pays(planner: CpuPlanner, filters: Value, groups: dict[str, Any], rows: int) -> bool:
    """Gathered patches can be multiplied in faster formats, and by weights that are packed as they are needed."""
    channels, columns = groups["channels"], groups["filters"]
    if groups["bundled"] > 1:
        return False
    if not filters.data:
        return rows < (_FEWEST_ROWS if columns < _MANY_FILTERS else _ROWS_TO_REPAY_PACKING)
    format_ = weights.fastest_format(planner.precision, filters.data.size // sample(filters.shape[-1]), columns)
    if rows < _FEWEST_ROWS or format_.storage == Storage.INT16:
        return True
    # A few channels are slow to gather.
    return columns >= _MANY_FILTERS if channels >= VECTOR_LANES else format_.paired and columns > _MANY_FILTERS


@lowering(Conv, post_ops=True)
def lower_direct(planner: CpuPlanner, op: Conv, call: Call) -> None:
    filters, rows = call.inputs[1], product(call.outputs[0].shape[:-1])
    if not all(isinstance(length, int) and length for length in filters.shape):
        raise Declined("the weights are empty, or their size varies")
    groups = group_fields(op.groups, filters.shape)
    if _gathering_pays(planner, filters, groups, sample(rows)):
        raise Declined("gathering the patches costs less")
    images = images_of(planner, op.window, call, in_place=False)
    bundles = math.ceil(op.groups / groups["bundled"])
    spare = (bundles * groups["bundled"] - op.groups) * groups["filters"]
    stack = filter_stack(pad_axis(filters, filters.ndim - 1, 0, spare), bundles)
    columns = groups["filters"]
    # Two channels at a time fill a vector that would be half empty, and spare a tile of one vector half its loads.
    is_narrow = columns <= VECTOR_LANES or 0 < columns % VECTOR_LANES <= VECTOR_LANES // 2
    in_pairs = is_narrow and groups["bundled"] == 1 and groups["channels"] % 2 == 0
    if in_pairs:
        stack = reshape(swapaxes(reshape(stack, (bundles, -1, 2, columns)), 2, 3), (bundles, -1, 2 * columns))
    planner.emit(
        "Direct",
        "direct convolution",
        window=window_fields(op.window, images, groups["channels"]),
        images=images,
        rows=rows,
        groups=groups,
        b=weights.panels_of(planner, stack, weights.Format(narrows=False)),
        in_pairs=in_pairs,
        post=post_ops.encode(planner, call, overwrites_residual=True),
    )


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
