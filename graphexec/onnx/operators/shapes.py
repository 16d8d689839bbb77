"""Operators that make tensors, or rearrange their axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, is_float
from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import Dim, Size
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import Known, fixed, operator
from graphexec.onnx.tracer import known
from graphexec.ops import resample, views
from graphexec.ops.functional import arranging
from graphexec.ops.movement import concatenate, iota, pad_axis
from graphexec.ops.operands import axis_of


@operator("Constant")
def constant(*, value: Data, graph: Graph) -> Value:
    return graph.constant(value)


@operator("ConstantOfShape")
def constant_of_shape(shape: list[Dim], *, value: Data | None = None, graph: Graph) -> Value:
    fill = graph.constant(0, FLOAT32) if value is None else views.reshape(graph.constant(value), ())
    return views.broadcast_to(fill, shape)


@operator("Range")
def range_(start: Known, limit: Known, delta: Known, *, stash_type: int = 1) -> Value:
    first, last, step = (known(value).item() for value in (start, limit, delta))
    step = fixed(step)
    if isinstance(first, Size) and size.sample(first) == 0:  # most ranges start there, and then need no addition
        first = size.specialise(first)
    if all(isinstance(number, Size) or number % 1 == 0 for number in (first, last, step)) and step:
        first, last = (number if isinstance(number, Size) else int(number) for number in (first, last))
        count = size.ceil_div(last - first if step > 0 else first - last, int(abs(step)))
    else:
        count = math.ceil((fixed(last) - fixed(first)) / step)
    dtype = dtype_of(stash_type) if is_float(start.dtype) and start.dtype.itemsize < 4 else start.dtype
    steps = iota(start.graph, size.maximum(count, 0)).astype(dtype)
    steps = steps if step == 1 else steps * step
    return (steps if first == 0 else steps + views.reshape(start, ()).astype(dtype)).astype(start.dtype)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    rows, columns = (iota(x.graph, length) for length in x.shape)
    return (views.expand_dims(rows, 1) + k == columns).astype(dtype_of(dtype) if dtype else x.dtype)


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return x.graph.sizes(x.shape[start:end])


@operator("Size")
def size_of(x: Value) -> Value:
    return x.graph.sizes(x.size)


@operator("Reshape")
def reshape(x: Value, shape: list[Dim], *, allowzero: int = 0) -> Value:
    for old, new in zip(x.shape, shape, strict=False):
        # Leading sizes often come from another input. Unless they become one symbol, a -1 is left as a quotient.
        if size.sample(old) != size.sample(new) or isinstance(old, Size) != isinstance(new, Size):
            break
        size.equal(old, new)
    shape = list(map(size.resolve, shape))
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=False)):
        if not allowzero and size.resolve(old) != new and size.equal(new, 0):
            shape[axis] = old
    return views.reshape(x, shape)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return views.reshape(x, (size.product(x.shape[:axis]), size.product(x.shape[axis:])))


def distinct_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """An axis may be named twice, as in ONNX Runtime."""
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


@operator("Squeeze")
def squeeze(x: Value, axes: list[int] | None = None) -> Value:
    return views.squeeze(x, distinct_axes(axes, x.ndim) if axes else None)


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: list[int]) -> Value:
    return views.expand_dims(x, axes)


@operator("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return views.transpose(x, perm)


@operator("Expand")
def expand(x: Value, shape: list[Dim]) -> Value:
    return views.broadcast_to(x, size.broadcast_shapes(x.shape, tuple(shape)))


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return concatenate(parts, axis)


@operator("Split")
def split(
    x: Value, split: list[Dim] | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> tuple[Value, ...]:
    length = x.shape[axis_of(axis, x.ndim)]
    if not split:
        most = size.ceil_div(length, outputs)
        split = [size.minimum(most, size.maximum(length - part * most, 0)) for part in range(outputs)]
    if not size.equal(sum(split), length) or any(size.less(part, 0) for part in split):
        raise ShapeError(f"cannot split an axis of size {length} into {split}")
    starts = itertools.accumulate(split, initial=0)
    return tuple(views.narrow(x, axis, start, part) for start, part in zip(starts, split, strict=False))


@operator("Slice")
def slice_(
    x: Value, starts: list[Dim], ends: list[Dim], axes: list[int] | None = None, steps: list[int] | None = None
) -> Value:
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        if step < 0 and size.less(start, -x.shape[axis]):
            start = 0  # where Python would take nothing
        x = views.slice_axis(x, axis, start, end, step)
    return x


@operator("Tile")
def tile(x: Value, repeats: list[Dim]) -> Value:
    return arranging.tile(x, repeats)


@operator("Pad")
def pad(
    x: Value, pads: list[Dim], value: Value | None = None, axes: list[int] | None = None, *, mode: str = "constant"
) -> Value:
    chosen = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in axes]
    widths = dict(zip(chosen, zip(pads[: len(chosen)], pads[len(chosen) :], strict=True), strict=True))
    fill = ("" if x.dtype.hasobject else 0) if value is None else value
    pairs = [widths.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":  # a crop may reach into the other end's padding, so it comes second
        x = resample.pad(x, [(size.maximum(a, 0), size.maximum(b, 0)) for a, b in pairs], mode, fill)
        pairs = [(size.minimum(0, a), size.minimum(0, b)) for a, b in pairs]
    return resample.pad(x, pairs, mode, fill)


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    split, order = {
        "DCR": ((blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }[mode]
    blocks = views.transpose(views.reshape(x, (batch, *split, height, width)), order)
    return views.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = views.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    order = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    return views.reshape(views.transpose(blocks, order), (batch, channels * blocksize**2, rows, columns))


@operator("CenterCropPad")
def center_crop_pad(x: Value, shape: list[Dim], *, axes: list[int] | None = None) -> Value:
    for axis, wanted in zip(axes or range(x.ndim), shape, strict=True):
        excess = x.shape[axis] - wanted
        if size.less(wanted, 0):
            raise ShapeError(f"cannot crop shape {x.shape} to {shape}")
        if size.less(excess, 0):
            before = -excess // 2
            x = pad_axis(x, axis_of(axis, x.ndim), before, -excess - before)
        else:
            x = views.narrow(x, axis, excess // 2, wanted)
    return x
