"""ONNX Runtime's plain operators on tensors. Most came before the standard's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphexec.ir.dtypes import INT32, INT64, Array
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.operators import indexing, quantised, shapes, windows
from graphexec.onnx.registry import Known, operator
from graphexec.ops.functional.spatial import channels_first
from graphexec.ops.movement import iota, take
from graphexec.ops.operands import axis_of
from graphexec.ops.views import expand_dims, moveaxis

operator("com.microsoft.GatherND")(indexing.gather_nd)


@operator("com.microsoft.Range")
def range_(start: Known, limit: Known, delta: Known | None = None) -> Value:
    return shapes.range_(start, limit, start.graph.constant(1, start.dtype) if delta is None else delta)


@operator("com.microsoft.ExpandDims")
def unsqueeze(x: Value, axis: int) -> Value:
    return expand_dims(x, axis)


@operator("com.microsoft.Pad")
def pad(x: Value, pads: list[Dim], value: Value | None = None, *, mode: str = "constant") -> Value:
    return shapes.pad(x, pads, value, mode=mode)


@operator("com.microsoft.UnfoldTensor")
def unfold(x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    axis = axis_of(dim, x.ndim)
    starts = iota(x.graph, (x.shape[axis] - size) // step + 1) * step
    return moveaxis(take(x, expand_dims(starts, 1) + iota(x.graph, size), axis), axis + 1, -1)


@operator("com.microsoft.MatMulInteger16")
def matmul_integer_16(a: Value, b: Value) -> Value:
    is_unsigned = a.dtype.kind == b.dtype.kind == "u"
    return (a.astype(INT32) @ b.astype(INT32)).astype(np.uint32 if is_unsigned else INT32)


@operator("com.microsoft.Inverse", on_host=True)
def inverse(x: Array) -> Array:
    return np.linalg.inv(x.astype(np.float64)).astype(x.dtype)


@operator("com.microsoft.Unique", on_host=True)
def unique(x: Array) -> tuple[Array, ...]:
    """The distinct elements in the order in which they first come, each element's place in that, and their counts."""
    _, firsts, places, counts = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(firsts)
    return x[firsts[order]], np.argsort(order)[places].astype(INT64), counts[order].astype(INT64)


@operator("com.microsoft.NhwcMaxPool")
def nhwc_max_pool(x: Value, **attributes: Any) -> Value:
    return moveaxis(windows.max_pool(channels_first(x), **attributes)[0], 1, -1)


@operator("com.microsoft.QLinearConv")
def qlinear_conv(x: Value, *inputs: Value, channels_last: int = 0, **attributes: Any) -> Value:
    y = quantised.qlinear_conv(channels_first(x) if channels_last else x, *inputs, **attributes)
    return moveaxis(y, 1, -1) if channels_last else y
