"""Chooses Winograd's algorithm for a 3x3 convolution where it pays, and transforms the weights for it."""

import math

import numpy as np

from graphexec._kernels.conv.winograd_2d import POINTS
from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec.cpu import cost_model, structs
from graphexec.cpu.arguments import borrowed, run_now
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower.screen import require_dense, screened
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.cpu.weights.memory import aligned_array
from graphexec.ir.dtypes import FLOAT32, UINT8, Array, TensorType
from graphexec.ir.size import Dim, Shape, ceil_div, product, sample, specialise
from graphexec.ops.matmul import matmul
from graphexec.ops.movement import pad_constant
from graphexec.ops.views import narrow, reshape, transpose
from graphexec.ops.windows import Conv, Slide
from graphexec.plan.lowering import Call, Declined, takes_post_ops

_THREADS_FOR_STAGES = 4


@takes_post_ops
def lower_winograd(planner: CpuPlanner, op: Conv, call: Call) -> None:
    filters = call.inputs[1]
    output = call.outputs[0].shape
    if op.groups != 1 or [slide.spacing for slide in op.window[-2:]] != [(3, 1, 1)] * 2:
        raise Declined("not 3x3 weights, with stride 1 and one group")
    call.require(FLOAT32)
    data = filters.data
    planes = math.prod(slide.taps for slide in op.window[:-2])
    channels, columns = map(sample, filters.shape[-2:])
    if len(op.window) > 2 and (not data or (planes > 1 and channels % VECTOR_LANES)):
        raise Declined("a volume needs constant weights, and whole vectors of channels")
    channels *= planes
    format_ = float_weights.fastest_format(planner.precision, channels, columns) if data else float_weights.Format()

    def cycles(size: int, shape: tuple[int, ...]) -> float:
        images = (math.prod(shape[:-3]), *shape[-3:])
        return cost_model.winograd(cost_model.Layer(images, (3, 3), channels), size, format_, not data)

    size = cost_model.cheapest((1, 2, 4), cycles, output)
    if size == 1:
        raise Declined("the direct algorithm costs less")
    require_dense(planner, filters, planes * (size + 2) ** 2)
    in_stages = _needs_stages(_tiles(output, size), channels, columns, planner.threads)
    if data:

        def make() -> float_weights.Packed:
            by_tap = np.moveaxis(data.array().reshape(planes, 3, 3, -1, columns), 0, 2).reshape(3, 3, channels, columns)
            positions = mix_taps(_transform(size), by_tap, planner.threads)
            return float_weights.pack(positions, format_, planner.threads, interleaved=not in_stages)

        transformed = planner.resources.get((data, "winograd", size, format_, in_stages), make)
        format_, b = transformed.format, transformed.panels
    else:
        channels, columns = map(specialise, filters.shape[2:])
        taps = reshape(filters, (9, channels * columns))
        positions = reshape(matmul(_transform(size), taps), (-1, channels, columns))
        b = float_weights.packed_each_run(planner, positions, interleaved=not in_stages)
    conv = screened(planner, op, call)  # only now, since this leaves the filters in a layout that is slow to read
    name = f"winograd {size}x{size} {format_}"
    whole = structs.Winograd(size=size, conv=conv, b=b)
    post = post_ops.encode(planner, call, overwrites_residual=True)
    if in_stages:
        _emit_stages(planner, name, whole, post, _tiles(output, size))
    else:
        planner.emit(name, whole.replace(conv=conv.replace(post=post)))


def _needs_stages(tiles: Dim, channels: int, columns: int, threads: int) -> bool:
    """Where weights outweigh tiles, many threads would all transform the same tiles or read the same weights."""
    most_tiles = channels * columns // max(channels + columns, 1)
    if sample(tiles) > most_tiles:
        return False
    cost_model.limit_growth(tiles, most_tiles)
    return threads >= _THREADS_FOR_STAGES


def _emit_stages(planner: CpuPlanner, name: str, whole: structs.Winograd, post: structs.PostOps, tiles: Dim) -> None:
    """The positions' products become a step of their own, which threads can share by position."""
    positions = (whole.size + 2) * (whole.size + 2)
    verdicts = planner.scratch(TensorType(UINT8, (tiles * whole.size * whole.size,)))

    def stage(width: Dim) -> structs.WinogradStage:
        stride = ceil_div(width, VECTOR_LANES) * VECTOR_LANES
        values = planner.scratch(TensorType(FLOAT32, (positions, tiles, stride)))
        return structs.WinogradStage(
            whole=whole, values=values, position_stride=tiles * stride, tile_stride=stride, verdicts=verdicts
        )

    before, after = stage(whole.b.depth), stage(whole.b.columns)
    products = structs.Gemm(
        rows=tiles,
        a=structs.Strided(
            data=before.values, batch_strides=[before.position_stride], row_stride=before.tile_stride, column_stride=1
        ),
        b=whole.b,
        unpacked_b=structs.Strided(batch_strides=[1]),
        batch_rank=1,
        batch_shape=[positions],
        matrices=positions,
        post=structs.PostOps(out=after.values, out_stride=after.tile_stride),
    )
    finished = whole.replace(conv=whole.conv.replace(post=post))
    planner.emit("winograd input", before)
    planner.emit(name, products)
    planner.emit("winograd output", after.replace(whole=finished, is_last=True))


@takes_post_ops
def lower_dilated(planner: CpuPlanner, op: Conv, call: Call) -> None:
    """Pixels a dilation apart make a small image, on which the convolution is not dilated."""
    x, filters = call.inputs
    (output,) = call.outputs
    gaps = [slide.dilation for slide in op.window]
    if op.groups != 1 or [(s.taps, s.stride) for s in op.window] != [(3, 1)] * 2 or gaps == [1, 1] or not filters.data:
        raise Declined("not dilated, constant 3x3 weights, with stride 1 and one group")
    call.require(FLOAT32)
    batch, *space, columns = output.shape
    channels = filters.data.shape[2]
    height, width = (ceil_div(length, gap) for length, gap in zip(space, gaps, strict=True))
    format_ = float_weights.fastest_format(planner.precision, channels, sample(columns))

    def cycles(size: int, shape: tuple[int, ...]) -> float:
        return cost_model.dilated_winograd(cost_model.Layer(shape, (3, 3), channels), gaps, size, format_)

    size = cost_model.cheapest((1, 2, 4), cycles, output.shape)
    if size == 1:
        raise Declined("the direct algorithm costs less")
    require_dense(planner, filters, (size + 2) ** 2)

    sides = zip(op.window, (height, width), x.shape[1:-1], strict=True)
    widths = [(slide.before, (n + 2) * slide.dilation - length - slide.before) for slide, n, length in sides]
    padded = pad_constant(x, [(0, 0), *widths, (0, 0)])
    split = reshape(padded, (batch, height + 2, gaps[0], width + 2, gaps[1], channels))
    images = reshape(transpose(split, (0, 2, 4, 1, 3, 5)), (batch * math.prod(gaps), height + 2, width + 2, channels))
    parts = reshape(Conv((Slide(3), Slide(3)))(images, filters), (batch, *gaps, height, width, columns))
    whole = reshape(transpose(parts, (0, 3, 1, 4, 2, 5)), (batch, height * gaps[0], width * gaps[1], columns))
    post_ops.apply_apart(planner, call, narrow(narrow(whole, 1, 0, space[0]), 2, 0, space[1]))


def _tiles(output: Shape, size: int) -> Dim:
    *images, height, width, _ = output
    return product(images) * ceil_div(height, size) * ceil_div(width, size)


def _transform(size: int) -> Array:
    """The weights' transform, as (positions, taps). Positions run down each column of a tile first."""
    points = POINTS[size]
    spreads = [math.prod(x - other for other in points if other != x) for x in points]
    spreads[0] = abs(spreads[0])  # the kernel's transform has this sign
    line = np.array([*(np.array([1, x, x * x]) / spread for x, spread in zip(points, spreads, strict=True)), (0, 0, 1)])
    return np.asarray(np.einsum("iy,jx->jiyx", line, line).reshape(-1, 9))


def mix_taps(matrix: Array, filters: Array, threads: int) -> Array:
    """(rows, taps) times (*taps, channels, columns), as (rows, channels, columns)."""
    matrix, count = np.require(matrix, FLOAT32, ["C", "A"]), matrix.shape[1]
    taps = np.require(np.moveaxis(filters, (-1, -2), (0, 1)), FLOAT32, ["C", "A"])  # the order in which files hold them
    result = aligned_array((len(matrix), *taps.shape[:2]), FLOAT32)
    arguments = structs.Gemm(
        rows=len(matrix),
        matrices=1,
        a=structs.Strided(data=borrowed(matrix), row_stride=count, column_stride=1),
        b=structs.Panels(depth=count, columns=result[0].size),
        unpacked_b=structs.Strided(data=borrowed(taps), row_stride=1, column_stride=count),
        post=structs.PostOps(out=borrowed(result), out_stride=result[0].size),
    )
    run_now(arguments, threads)
    return result.swapaxes(1, 2)
