"""Operators that were experimental up to opset 9, and then left the standard. Old converters wrote them."""

from __future__ import annotations

from collections.abc import Sequence

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.operators.indexing import along
from graphexec.onnx.operators.shapes import slice_
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops import resample


@operator("Affine")
def affine(x: Value, *, alpha: float = 1, beta: float = 0) -> Value:
    return x * alpha + beta


@operator("Scale")
def scale_(x: Value, *, scale: float = 1) -> Value:
    return x * scale


@operator("ImageScaler")
def image_scaler(x: Value, *, scale: float = 1, bias: Sequence[float] = (0,)) -> Value:
    return x * scale + along(x.graph.constant(bias, x.dtype), 1, x.ndim)


@operator("ParametricSoftplus")
def parametric_softplus(x: Value, *, alpha: float = 1, beta: float = 1) -> Value:
    return (f.softplus(widen_float(x) * beta) * alpha).astype(x.dtype)


@operator("ScaledTanh")
def scaled_tanh(x: Value, *, alpha: float = 1, beta: float = 1) -> Value:
    return f.tanh(x * beta) * alpha


@operator("DynamicSlice")
def dynamic_slice(x: Value, starts: list[Dim], ends: list[Dim], axes: list[int] | None = None) -> Value:
    return slice_(x, starts, ends, axes)


@operator("Crop")
def crop(x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """`scale` is the height and the width that are kept, in place of the bottom and right borders."""
    left, top, right, bottom = border
    _, _, height, width = x.shape
    ends = (height - top - scale[0], width - left - scale[1]) if scale else (bottom, right)
    if any(size.less(margin, 0) for margin in (left, top, *ends)):
        raise ShapeError(f"the border {border} and the scale {scale} do not fit shape {x.shape}")
    return resample.pad(x, [(0, 0), (0, 0), (-top, -ends[0]), (-left, -ends[1])])
