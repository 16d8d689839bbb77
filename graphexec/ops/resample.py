"""Resampling along axes by tables of positions, which may also pad a tensor from its own elements.

The tables are ordinary graph code, so they fold to constants where sizes are fixed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, FLOAT64, UINT8, DType, TensorType, is_float
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, Shape
from graphexec.ops import reductions
from graphexec.ops.elementwise import cast, formula_of
from graphexec.ops.formulas import maximum, minimum, rint, where
from graphexec.ops.movement import Take, iota, pad_constant
from graphexec.ops.operands import Operand
from graphexec.ops.quantised import limits
from graphexec.ops.scatter import scatter_slices
from graphexec.ops.views import broadcast_to, expand_dims, narrow, reshape

_LONGEST_CONSTANT = 1 << 18
_MOST_IDLE_TAPS = 4  # for each that counts, in a transposed table


class Pick(Op):
    """`Take` along each of sorted `axes`, by vectors of positions that the caller vouches for."""

    axes: tuple[int, ...]
    takes_post_ops = True

    def infer(self, x: Value, *tables: Value) -> TensorType:
        lengths = {axis: table.shape[0] for axis, table in zip(self.axes, tables, strict=False)}
        return TensorType(x.dtype, tuple(lengths.get(axis, n) for axis, n in enumerate(x.shape)))

    def permuted(self, order: tuple[int, ...]) -> Op | None:
        axes = tuple(order[axis] for axis in self.axes)
        return Pick(axes) if list(axes) == sorted(axes) else None

    def expand(self, x: Value, *tables: Value) -> Value:
        for axis, positions in zip(self.axes, tables, strict=True):
            x = Take(axis)(x, positions)
        return x


class Extend(Op):
    """Surround `x` with its own elements, in one of NumPy's modes: (before, after) on each axis."""

    widths: tuple[tuple[Dim, Dim], ...]
    mode: str

    def infer(self, x: Value) -> TensorType:
        for length, (before, after) in zip(x.shape, self.widths, strict=True):
            if (before, after) != (0, 0):
                require_pixels("pad", length, before + after)
        return TensorType(x.dtype, tuple(n + sum(pair) for n, pair in zip(x.shape, self.widths, strict=True)))

    def expand(self, x: Value) -> Value:
        return pick(x, {a: _padding(x, a, *pair, self.mode) for a, pair in enumerate(self.widths) if pair != (0, 0)})


class Blend(Op):
    """Weighted sums along each of sorted `axes`. The tables are (length, taps): all the positions, then the weights.

    A tap of weight 0 is left out, whatever it points at. The result has the weights' dtype; `x` has it too, or is
    of bytes.
    """

    axes: tuple[int, ...]
    takes_post_ops = True

    def infer(self, x: Value, *tables: Value) -> TensorType:
        return Pick(self.axes).infer(x, *tables)._replace(dtype=tables[-1].dtype)

    def permuted(self, order: tuple[int, ...]) -> Op | None:
        return Blend(tuple(order[axis] for axis in self.axes)) if Pick(self.axes).permuted(order) else None

    def expand(self, x: Value, *tables: Value) -> Value:
        x = x.astype(tables[-1].dtype)
        for axis, positions, weights in zip(self.axes, tables, tables[len(self.axes) :], strict=False):
            factors = trailed(weights, x, axis)
            x = reductions.sum(where(factors != 0, Take(axis)(x, positions) * factors, 0), axis + 1)
        return x


class Spread(Op):
    """The adjoint of `Blend(axes)` on axes of these `lengths`: each element is shared out among its taps."""

    axes: tuple[int, ...]
    lengths: Shape

    def infer(self, x: Value, *tables: Value) -> TensorType:
        lengths = dict(zip(self.axes, self.lengths, strict=True))
        return TensorType(x.dtype, tuple(lengths.get(axis, n) for axis, n in enumerate(x.shape)))

    def expand(self, x: Value, *tables: Value) -> Value:
        """Where it can, each pixel gathers its own shares. That is a blend."""
        transposed = {}
        for axis, length, positions, weights in zip(
            self.axes, self.lengths, tables, tables[len(self.axes) :], strict=False
        ):
            if table := _transposed(positions, weights, length):
                transposed[axis] = table
                continue
            factors = trailed(weights, x, axis)
            shares = where(factors != 0, expand_dims(x, axis + 1) * factors, 0)
            zeros = broadcast_to(x.graph.constant(0, x.dtype), (*x.shape[:axis], length, *x.shape[axis + 1 :]))
            x = scatter_slices(zeros, axis, positions, shares, "add")
        return blend(x, transposed)


def _transposed(positions: Value, weights: Value, length: Dim) -> tuple[Value, Value] | None:
    """For each position, the run of outputs that blend it, and their weights. None unless those are known and short."""
    if not (positions.data and weights.data and isinstance(length, int) and length and positions.size):
        return None
    outputs, taps = np.nonzero(weights.data.array())
    sources = positions.data.array()[outputs, taps]
    firsts = np.full(length, positions.data.shape[0])
    np.minimum.at(firsts, sources, outputs)
    offsets = outputs - firsts[sources]
    width = offsets.max(initial=0) + 1
    if length * width > _MOST_IDLE_TAPS * (length + len(outputs)):
        return None
    table = np.zeros((length, width), weights.dtype)
    np.add.at(table, (sources, offsets), weights.data.array()[outputs, taps])
    return positions.graph.constant(firsts[:, None] + np.arange(width)), positions.graph.constant(table)


def trailed(table: Value, x: Value, axis: int) -> Value:
    """`table` with an axis of size 1 for each axis of `x` after `axis`."""
    return reshape(table, (*table.shape, *[1] * (x.ndim - 1 - axis)))


def counting(graph: Graph, count: Dim) -> Value:
    """0, 1, ... as a constant where it can be, so that the tables made of it are too."""
    if isinstance(count, int) and count <= _LONGEST_CONSTANT:
        return graph.constant(np.arange(count))
    return iota(graph, count)


def clamped(positions: Value, length: Dim) -> Value:
    return minimum(maximum(positions, 0), length - 1)


def pick(x: Value, tables: dict[int, Value]) -> Value:
    axes = tuple(sorted(tables))
    return Pick(axes)(x, *(tables[axis] for axis in axes)) if axes else x


def blended_as(x: Value) -> DType:
    return FLOAT64 if x.dtype.itemsize == 8 else FLOAT32


def _int8_behind(x: Value) -> Value:
    """An image that is widened only to be resampled is better read as it was."""
    is_widened = x.graph.simplifies and formula_of(x) is cast and x.dtype == FLOAT32
    return x.node.inputs[0] if is_widened and x.node.inputs[0].dtype == UINT8 else x


def blend(x: Value, tables: dict[int, tuple[Value, Value]]) -> Value:
    """Positions beyond an edge count as the edge. Integers are rounded and saturated."""
    if not (axes := tuple(sorted(tables))):
        return x
    dtype = blended_as(x)
    positions = [clamped(tables[axis][0], x.shape[axis]) for axis in axes]
    result = Blend(axes)(_int8_behind(x.astype(dtype)), *positions, *(tables[axis][1].astype(dtype) for axis in axes))
    if not is_float(x.dtype):
        lowest, highest = limits(x.dtype)
        result = minimum(maximum(rint(result), lowest), highest)
    return result.astype(x.dtype)


def pad(x: Value, widths: Sequence[tuple[Dim, Dim]], mode: str = "constant", fill: Operand = 0) -> Value:
    """NumPy's modes constant, edge, reflect, symmetric and wrap. Negative widths crop, before any padding."""
    require_one_of("pad: mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    if len(widths) != x.ndim:
        raise ShapeError(f"cannot pad shape {x.shape} by {tuple(widths)}")
    for axis, pair in enumerate(widths):
        start, end = (size.maximum(0, -width) for width in pair)  # a width that is 0 by chance is no crop
        if size.less(x.shape[axis], start + end):
            raise ShapeError(f"cannot crop {start + end} from an axis of size {x.shape[axis]}")
        x = narrow(x, axis, start, x.shape[axis] - start - end)
    widths = [(size.maximum(before, 0), size.maximum(after, 0)) for before, after in widths]
    if mode == "constant":
        return pad_constant(x, widths, fill)
    return Extend(tuple(widths), mode)(x) if any(pair != (0, 0) for pair in widths) else x


def _padding(x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    length = x.shape[axis]
    positions = counting(x.graph, before + length + after) - before
    if mode == "edge":
        return clamped(positions, length)
    if mode == "wrap":
        return positions % length
    repeats = int(mode == "symmetric")  # whether the edge itself is mirrored
    if not (size.less(before, length) and size.less(after, length)):  # a remainder is slow, and seldom needed
        positions = positions % size.maximum(2 * (length - 1 + repeats), 1)
    positions = maximum(positions, -repeats - positions)
    return minimum(positions, 2 * length - 2 + repeats - positions)


def require_pixels(name: str, length: Dim, wanted: Dim) -> None:
    if size.less(wanted, 0) or (size.less(length, 1) and not size.equal(wanted, 0)):
        raise ShapeError(f"{name}: cannot make {wanted} elements from an axis of size {length}")


def require_one_of(name: str, choice: str, choices: Sequence[str]) -> None:
    if choice not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(choices)}, got {choice!r}")
