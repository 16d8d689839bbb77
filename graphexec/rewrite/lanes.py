"""Respell ops that would leave most lanes of a vector empty, or visit each pixel more often than they need.

Kernels put channels or filters in the lanes. Where those are few, elementwise maths on shifted views
fills the lanes with pixels instead.
"""

import functools
import math

from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import is_static, sample
from graphexec.ops import formulas
from graphexec.ops.movement import pad_constant
from graphexec.ops.views import moveaxis, narrow
from graphexec.ops.windows import Conv, Pool, Slide, Window
from graphexec.rewrite.engine import Rules
from graphexec.rewrite.shapes import axis_order

rules = Rules()

FEWEST_CHANNELS = 16  # to fill a vector
_FEW = 4  # channels
_MOST_TAPS = 128  # each becomes three nodes
_FEWEST_ROWS = 256  # to repay them

_COMBINATIONS = {"max": formulas.maximum, "sum": formulas.add, "mean": formulas.add}


@rules.on(Conv)
def filter_few_planes(op: Conv, result: Value, x: Value, weights: Value) -> Value | None:
    if weights.shape[-2] != 1 or not weights.data or not _is_few_planes(x, op.window):
        return None
    filters = weights.data.shape[-1]
    if filters != op.groups and (op.groups > 1 or filters >= _FEW):
        return None
    if any(slide.stride != 1 for slide in op.window):
        return None
    views = [_padded(x, op.window, 0)]
    for axis, slide in enumerate(op.window, 1):
        views = [view for planes in views for view in _shifted(planes, axis, slide)]
    taps = weights.data.array().reshape(len(views), filters, *[1] * len(op.window))
    terms = (moveaxis(view, -1, 1) * tap for view, tap in zip(views, taps, strict=True))
    return moveaxis(functools.reduce(formulas.add, terms), 1, -1)


@rules.on(Pool)
def pool_few_planes(op: Pool, result: Value, x: Value) -> Value | None:
    is_padded = any(slide.before != 0 or slide.after != 0 for slide in op.window)
    if not _is_few_planes(x, op.window) or (op.kind == "mean" and is_padded):
        return None
    x = _padded(x, op.window, -math.inf if op.kind == "max" else 0)
    for axis, slide in enumerate(op.window, 1):
        x = functools.reduce(_COMBINATIONS[op.kind], _shifted(x, axis, slide))
    return x / _taps(op.window) if op.kind == "mean" else x


@rules.on(Pool)
def pool_axis_by_axis(op: Pool, result: Value, x: Value) -> Value | None:
    """Wide windows that overlap share most of their work."""
    overlaps = all(slide.stride == 1 and slide.before != 0 for slide in op.window)
    if not overlaps or _taps(op.window) <= 2 * sum(slide.taps for slide in op.window) or x.dtype != FLOAT32:
        return None
    for axis, slide in enumerate(op.window):
        x = Pool(op.kind, tuple(slide if other == axis else Slide(1) for other in range(len(op.window))))(x)
    return x


def _is_few_planes(x: Value, window: Window) -> bool:
    """Whether the pixels of each channel lie side by side, and are enough to repay a node for each tap."""
    channels = x.shape[-1]
    if x.dtype != FLOAT32 or not is_static([channels]) or sample(channels) > _FEW or _taps(window) > _MOST_TAPS:
        return False
    return (channels == 1 or axis_order(x) is not None) and sample(x.size) >= _FEWEST_ROWS


def _taps(window: Window) -> int:
    return math.prod(slide.taps for slide in window)


def _padded(x: Value, window: Window, fill: float) -> Value:
    return pad_constant(x, [(0, 0), *((slide.before, slide.after) for slide in window), (0, 0)], fill)


def _shifted(padded: Value, axis: int, slide: Slide) -> list[Value]:
    """The pixels that each tap meets."""
    count = slide._replace(before=0, after=0).positions(padded.shape[axis])
    return [narrow(padded, axis, tap * slide.dilation, count, slide.stride) for tap in range(slide.taps)]
