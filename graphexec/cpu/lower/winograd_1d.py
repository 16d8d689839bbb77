"""Chooses Toom-Cook along a convolution's last axis where it pays, and evaluates the weights for it."""

import math

import numpy as np

from graphexec.cpu import cost_model, structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower.screen import require_dense, screened
from graphexec.cpu.lower.winograd_2d import mix_taps
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.toom_cook import Scheme, cut_schemes, powers, whole_schemes
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, Array
from graphexec.ir.size import sample, specialise
from graphexec.ops.matmul import matmul
from graphexec.ops.views import moveaxis, reshape
from graphexec.ops.windows import Conv
from graphexec.plan.lowering import Call, Declined, takes_post_ops

_ROUNDING = 1.5  # beside a spike, over that of Winograd's F(4x4, 3x3)
_LONGEST_TILE_OF_IMAGE = 4
_FEWEST_FILTERS = 12
_LARGEST_DILATION = 32  # a task takes a multiple of it in tiles


@takes_post_ops
def lower_winograd_1d(planner: CpuPlanner, op: Conv, call: Call) -> None:
    filters = call.inputs[1]
    *others, slide = op.window
    if op.groups != 1 or slide.stride != 1 or slide.taps == 1:
        raise Declined("not several taps with stride 1 along the last axis, in one group")
    if slide.dilation > _LARGEST_DILATION or not sample(filters.size):
        raise Declined("the dilation is large, or the weights are empty")
    if [each.taps for each in op.window] == [3, 3]:
        raise Declined("Winograd's algorithm on both axes costs less")
    data = filters.data
    *_, taps, channels, columns = shape = tuple(map(sample, filters.shape))
    lines = math.prod(other.taps for other in others)

    def format_of(pieces: int) -> float_weights.Format:
        if not data:
            return float_weights.Format()
        return float_weights.fastest_format(planner.precision, pieces * lines * channels, columns)

    def cycles(scheme: Scheme | None, output: tuple[int, ...]) -> float:
        layer = cost_model.Layer(output, shape[:-2], channels)
        if scheme is None:
            return cost_model.direct(layer, format_of(taps))
        return cost_model.toom_cook(layer, slide.dilation, scheme, format_of(scheme.pieces), not data)

    schemes = whole_schemes(taps) + cut_schemes(taps)
    if others:  # the sums are long, and round enough already; a few filters would gain too little for that
        schemes = [s for s in whole_schemes(taps) if s.size <= _LONGEST_TILE_OF_IMAGE and columns >= _FEWEST_FILTERS]
    scheme = cost_model.cheapest([None, *schemes], cycles, call.outputs[0].shape)
    if scheme is None:
        raise Declined("the direct algorithm costs less")
    call.require(FLOAT32)
    require_dense(planner, filters, lines * scheme.reach, _ROUNDING)
    format_ = format_of(scheme.pieces)
    mixing = _mixing(scheme, taps)
    if data:

        def make() -> float_weights.Packed:
            by_tap = np.moveaxis(data.array(), -3, 0).reshape(taps, -1, columns)
            stack = mix_taps(mixing, by_tap, planner.threads).reshape(scheme.points, -1, columns)
            return float_weights.pack(stack, format_, planner.threads)

        evaluated = planner.resources.get((data, "toom", scheme, format_), make)
        format_, b = evaluated.format, evaluated.panels
    else:
        fixed = reshape(filters, [specialise(n) for n in filters.shape])
        mixed = matmul(mixing, reshape(moveaxis(fixed, -3, 0), (taps, -1)))
        b = float_weights.packed_each_run(planner, reshape(mixed, (scheme.points, -1, columns)))
    conv = screened(planner, op, call, _ROUNDING)
    arguments = structs.Winograd1d(
        points=scheme.points,
        size=scheme.size,
        pieces=scheme.pieces,
        evaluation=planner.constant(Data(_evaluation(scheme).astype(FLOAT32))),
        interpolation=planner.constant(Data(powers(scheme, scheme.size)[2::2].T.astype(FLOAT32))),
        conv=conv.replace(post=post_ops.encode(planner, call, overwrites_residual=True)),
        b=b,
    )
    planner.emit(f"toom {scheme.size} of {scheme.points} {format_}", arguments)


def _evaluation(scheme: Scheme) -> Array:
    """A row for each pair. For -x, the odd terms of x are negated; 0 has only even terms, and infinity only odd."""
    rows = np.linalg.inv(powers(scheme, scheme.points)).T
    return np.vstack([rows[0] + rows[1], rows[2::2]])


def _mixing(scheme: Scheme, taps: int) -> Array:
    """What evaluates the weights, as (points x pieces, taps)."""
    terms = powers(scheme, scheme.taps)
    matrix = np.zeros((scheme.points, scheme.pieces, taps), FLOAT32)
    for tap in range(taps):
        piece = min(tap // scheme.size, scheme.pieces - 1)
        matrix[:, piece, tap] = terms[:, tap - piece * scheme.size]
    return matrix.reshape(-1, taps)
