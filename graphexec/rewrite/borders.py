"""Spare a copy where an image is padded with its own pixels, as it is before each layer of many generators."""

from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, is_static, product, sample
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.movement import Take, concatenate
from graphexec.ops.resample import Extend, Pick, pick
from graphexec.ops.views import broadcast_to, flip, narrow, transpose
from graphexec.ops.windows import Conv
from graphexec.rewrite.engine import Rules, is_shared
from graphexec.rewrite.lanes import FEWEST_CHANNELS
from graphexec.rewrite.shapes import axis_order, inverse_order

rules = Rules()

_FEWEST_ELEMENTS = 1 << 16  # to repay a step for each border


@rules.on(Extend)
def join_borders(op: Extend, result: Value, x: Value) -> Value | None:
    """A part of a concatenation is computed in its place, so only the borders are copied."""
    order = axis_order(x) or tuple(range(x.ndim))
    pixels = transpose(x, inverse_order(order))
    widths = {order[axis]: pair for axis, pair in enumerate(op.widths) if pair != (0, 0)}
    if not isinstance(pixels.op, Elementwise | Conv) or is_shared(x) or sample(x.size) < _FEWEST_ELEMENTS:
        return None
    if sample(product(pixels.shape[max(widths) + 1 :])) < FEWEST_CHANNELS:
        return None
    if not all(is_static(pair) and size.less(max(map(sample, pair)), pixels.shape[a]) for a, pair in widths.items()):
        return None
    for axis, (before, after) in sorted(widths.items(), reverse=True):
        borders = _border(pixels, axis, op.mode, before, False), _border(pixels, axis, op.mode, after, True)
        pixels = concatenate([borders[0], pixels, borders[1]], axis)
    return transpose(pixels, order)


def _border(x: Value, axis: int, mode: str, width: Dim, is_after: bool) -> Value:
    length = x.shape[axis]
    if mode == "wrap":
        return narrow(x, axis, 0 if is_after else length - width, width)
    if mode == "edge":
        edge = narrow(x, axis, length - 1 if is_after else 0, 1)
        return broadcast_to(edge, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
    skipped = int(mode == "reflect")
    return flip(narrow(x, axis, length - skipped - width if is_after else skipped, width), axis)


@rules.on(Pick)
def merge_picks(op: Pick, result: Value, x: Value, *tables: Value) -> Value | None:
    """Such as an enlargement and the padding after it."""
    if not isinstance(x.op, Pick) or is_shared(x):
        return None
    source, *earlier = x.node.inputs
    merged = dict(zip(x.op.axes, earlier, strict=True))
    for axis, table in zip(op.axes, tables, strict=True):
        merged[axis] = Take(0)(merged[axis], table) if axis in merged else table
    return pick(source, merged)
