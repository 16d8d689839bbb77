"""Chooses Toom and Cook's algorithm along a convolution's last axis where it pays, and evaluates the weights for it."""

import math
from typing import NamedTuple

import numpy as np

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.choices import cheapest
from graphexec.cpu.lower.conv import MANY_FILTERS
from graphexec.cpu.lower.screen import require_dense, screened
from graphexec.cpu.lower.winograd_2d import mix_taps, product_cycles
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, Array
from graphexec.ops.windows import Conv, Slide
from graphexec.plan.lowering import Call, Declined, takes_post_ops

# With 0 and infinity, a tile is evaluated at plus and minus each of these and its reciprocal. A search found them to
# round least: about 2, 4 and 10 times as much as a plain sum of as many terms.
_ROOTS = {6: (1.5625,), 8: (1, 2), 10: (1.25, 2.375)}
PRICE_OF_ROUNDING = {1: 1, 6: 1.1, 8: 1.2, 10: 1.3}  # by how much each must be the faster
_ROUNDING = 1.5  # beside a spike, over that of Winograd's F(4x4, 3x3)
_LONGEST_TILE_OF_IMAGE, _FEWEST_FILTERS = 4, 12
_LARGEST_DILATION = 32  # a task takes a multiple of it in tiles


class Scheme(NamedTuple):
    points: int
    size: int  # outputs of a tile
    pieces: int  # of the filter

    @property
    def taps(self) -> int:
        """Of a piece."""
        return self.points - self.size + 1

    @property
    def reach(self) -> int:
        """The pixels that a tile reads along its line."""
        return (self.pieces - 1) * self.size + self.points


class _Shape(NamedTuple):
    height: int  # lines of an image of the result
    length: int
    lines: int  # of the window
    channels: int
    columns: int


def whole_schemes(taps: int) -> list[Scheme]:
    return [Scheme(points, points - taps + 1, 1) for points in _ROOTS if taps < points]


def _cut_schemes(taps: int) -> list[Scheme]:
    return [Scheme(points, points // 2, math.ceil((taps - 1) / (points // 2))) for points in _ROOTS]


@takes_post_ops
def lower_winograd_1d(planner: CpuPlanner, op: Conv, call: Call) -> None:
    filters, (*others, slide) = call.inputs[1], op.window
    if op.groups != 1 or slide.stride != 1 or slide.taps == 1 or not filters.data:
        raise Declined("not constant weights, with several taps and stride 1 along the last axis, and one group")
    if slide.dilation > _LARGEST_DILATION or not filters.data.size:
        raise Declined("the dilation is large, or the weights are empty")
    if [each.taps for each in op.window] == [3, 3]:
        raise Declined("Winograd's algorithm on both axes costs less")
    data, (*_, taps, channels, columns) = filters.data, filters.data.shape
    lines = math.prod(other.taps for other in others)
    depth = lines * taps * channels

    def format_of(pieces: int) -> float_weights.Format:
        return float_weights.fastest_format(planner.precision, pieces * lines * channels, columns)

    def cycles(scheme: Scheme | None, output: tuple[int, ...]) -> float:
        batch, *space, length, _ = output
        if scheme:
            shape = _Shape(math.prod(space), length, lines, channels, columns)
            return batch * _cycles(scheme, slide, shape, format_of(scheme.pieces))
        rows = math.prod(output[:-1])
        gathering: float = rows * 2 * depth / VECTOR_LANES if columns >= MANY_FILTERS else 0
        return gathering + product_cycles(rows, (columns + -columns % (VECTOR_LANES // 2)) * depth, format_of(taps))

    schemes = whole_schemes(taps) + _cut_schemes(taps)
    if others:  # the sums are long, and round enough already; a few filters would gain too little for that
        schemes = [s for s in whole_schemes(taps) if s.size <= _LONGEST_TILE_OF_IMAGE and columns >= _FEWEST_FILTERS]
    scheme = cheapest([None, *schemes], cycles, call.outputs[0].shape)
    if scheme is None:
        raise Declined("the direct algorithm costs less")
    call.require(FLOAT32)
    require_dense(planner, filters, lines * scheme.reach, _ROUNDING)
    conv = screened(planner, op, call, _ROUNDING)
    format_ = format_of(scheme.pieces)
    evaluated = planner.resources.get(
        (data, "toom", scheme, format_),
        lambda: float_weights.pack(_evaluated(data.array(), scheme, planner.threads), format_, planner.threads),
    )
    arguments = structs.Winograd1d(
        points=scheme.points,
        size=scheme.size,
        pieces=scheme.pieces,
        evaluation=planner.constant(Data(_evaluation(scheme).astype(FLOAT32))),
        interpolation=planner.constant(Data(powers(scheme, scheme.size)[2::2].T.astype(FLOAT32))),
        conv=conv.replace(post=post_ops.encode(planner, call, overwrites_residual=True)),
        b=evaluated.panels,
    )
    planner.emit(f"toom {scheme.size} of {scheme.points} {evaluated.format}", arguments)


def _padded(count: int) -> int:
    return int(count + -count % VECTOR_LANES)


def _cycles(scheme: Scheme, slide: Slide, shape: _Shape, format_: float_weights.Format) -> float:
    """An estimate for one image."""
    height, length, lines, channels, columns = shape
    tiles = height * math.ceil(length / (scheme.size * slide.dilation)) * slide.dilation
    elements = scheme.points * scheme.pieces * lines * channels * _padded(columns)
    evaluated = lines * (_padded(channels) + 2 * VECTOR_LANES)  # starting a line costs two vectors
    sums = (scheme.points + 2 * scheme.pieces) * evaluated + scheme.size * _padded(columns)
    summing: float = tiles * scheme.points * sums / VECTOR_LANES / 3
    return (product_cycles(max(tiles, 8), elements, format_) + summing) * PRICE_OF_ROUNDING[scheme.points]


def powers(scheme: Scheme, count: int) -> Array:
    """The first `count` powers of each point. Those of infinity pick a polynomial's leading coefficient."""
    roots = sorted({root**power for root in _ROOTS[scheme.points] for power in (1, -1)})
    return np.vstack([np.eye(count)[[0, -1]], np.vander(np.outer(roots, (1.0, -1.0)).ravel(), count, increasing=True)])


def _evaluation(scheme: Scheme) -> Array:
    """A row for each pair. For -x, the odd terms of x are negated; 0 has only even terms, and infinity only odd."""
    rows = np.linalg.inv(powers(scheme, scheme.points)).T
    return np.vstack([rows[0] + rows[1], rows[2::2]])


def _evaluated(filters: Array, scheme: Scheme, threads: int) -> Array:
    """(*lines, taps, channels, columns) to (points, pieces or lines * channels, columns)."""
    taps, columns = filters.shape[-3], filters.shape[-1]
    filters = np.moveaxis(filters, -3, 0).reshape(taps, -1, columns)
    terms, matrix = powers(scheme, scheme.taps), np.zeros((scheme.points, scheme.pieces, taps), FLOAT32)
    for tap in range(taps):
        piece = min(tap // scheme.size, scheme.pieces - 1)
        matrix[:, piece, tap] = terms[:, tap - piece * scheme.size]
    mixed = mix_taps(matrix.reshape(-1, taps), filters, threads)
    return mixed.reshape(scheme.points, -1, columns)
