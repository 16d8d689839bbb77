"""Convolution and pooling."""

from typing import Any

import numpy as np

from graphexec.ir.dtypes import FLOAT32, INT8, UINT8
from graphexec.ir.size import Dim, ceil_div, product
from graphexec.opencl.formulas import literal
from graphexec.opencl.planner import OpenClPlanner
from graphexec.opencl.products import Left, lower_matmul, multiply, require_numbers
from graphexec.opencl.source import c_type
from graphexec.opencl.store import is_aligned, is_whole_vectors
from graphexec.ops.matmul import MatMul
from graphexec.ops.reductions import identity
from graphexec.ops.views import reshape
from graphexec.ops.windows import Conv, Pool, Window
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.products import filter_stack, is_pointwise
from graphexec.plan.tensor import Tensor

_USUAL_TAPS = 9
_MOST_TAPS_AT_ONCE = 49


def _window_fields(window: Window, images: Tensor) -> dict[str, Any]:
    """What kernels/window.cl reads."""
    lengths = images.shape[1:-1]
    return {
        "a": images,
        "image_step": images.strides[0],
        "steps": list(images.strides[1:-1]),
        "channel_step": images.strides[-1],
        "lengths": list(lengths),
        "positions": [slide.positions(length) for slide, length in zip(window, lengths, strict=True)],
        "taps": [slide.taps for slide in window],
        "strides": [slide.stride for slide in window],
        "dilations": [slide.dilation for slide in window],
        "before": [slide.before for slide in window],
    }


def _taps_at_once(planner: OpenClPlanner, taps: Dim) -> int:
    """A GPU waits for their loads together, but for any that are left over it waits one by one."""
    if not (planner.engine.is_gpu and isinstance(taps, int)):
        return _USUAL_TAPS
    divisor = max(count for count in range(1, _MOST_TAPS_AT_ONCE + 1) if taps % count == 0)
    return divisor if divisor == taps else max(divisor, _USUAL_TAPS)


def _depthwise_pool(planner: OpenClPlanner, name: str, kind: str, window: Window, call: Call, **weights: Any) -> None:
    images = planner.tensor(call.inputs[0])
    *pixels, channels = call.outputs[0].shape
    width = 4 if all(is_whole_vectors(x, 4) for x in (images, *weights.values())) else 1
    padding = np.array(identity("max" if kind == "POOL_MAX" else "sum", images.dtype), images.dtype)
    count = product(pixels) * (channels // width)
    taps = product(slide.taps for slide in window)
    threads = planner.threads_for(count)
    constants = {"THREADS": threads, "SPATIAL": len(window), kind: 1, "TAPS_AT_ONCE": _taps_at_once(planner, taps)}
    planner.launch(
        "depthwise_pool",
        name,
        ceil_div(count, threads),
        {**constants, "Piece": c_type(images.dtype, width), "PADDING": literal(padding)},
        planner.finish(call, images.dtype, width),
        pixels=product(pixels),
        channels=channels,
        all_taps=taps,
        **_window_fields(window, images),
        **weights,
    )


@takes_post_ops
def lower_pool(planner: OpenClPlanner, op: Pool, call: Call) -> None:
    call.require(*((FLOAT32,) if op.kind == "mean" else (*planner.numbers, INT8, UINT8)))
    planner.check_post_ops(call)
    _depthwise_pool(planner, f"{op.kind} pool", f"POOL_{op.kind.upper()}", op.window, call)


@takes_post_ops
def lower_depthwise(planner: OpenClPlanner, op: Conv, call: Call) -> None:
    filters = call.inputs[1]
    if filters.shape[-2:] != (1, op.groups):
        raise Declined("not one filter for each channel")
    require_numbers(planner, call)
    _depthwise_pool(planner, "depthwise", "WEIGHTED", op.window, call, weights=planner.dense(filters))


@takes_post_ops
def lower_pointwise(planner: OpenClPlanner, op: Conv, call: Call) -> None:
    images, filters = call.inputs
    if not is_pointwise(op) or not planner.tensor(images).as_matrix():
        raise Declined("the window is more than one pixel, or the pixels are not one matrix")
    lower_matmul(planner, MatMul(), call._replace(inputs=(images, reshape(filters, filters.shape[-2:]))))


@takes_post_ops
def lower_convolution(planner: OpenClPlanner, op: Conv, call: Call) -> None:
    require_numbers(planner, call)
    images = planner.tensor(call.inputs[0])
    filters = call.inputs[1]
    channels = filters.shape[-2]
    rows = product(call.outputs[0].shape[:-1])
    fields = {**_window_fields(op.window, images), "channels": channels}
    neighbours = next((count for count in (8, 4) if channels % count == 0 and is_aligned(images, count)), 1)
    left = Left(fields, len(op.window), neighbours)

    def walk(b: Tensor) -> tuple[tuple[Any, ...], ...]:
        return (op.groups, rows), (channels * images.strides[-1], 0), (b.strides[0], 0)

    multiply(planner, "convolution", call, left, filter_stack(filters, op.groups), walk)
