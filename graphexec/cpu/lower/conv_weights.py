"""The gradient of a convolution's weights: summed directly, or by Toom and Cook's algorithm where that pays."""

import itertools
import math

import numpy as np

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec.cpu import cost_model, structs
from graphexec.cpu.lower import nchw_adapter
from graphexec.cpu.lower.conv import keeps_vectors, kernel_groups
from graphexec.cpu.lower.gradient_check import nan_where_unsure, sample_count
from graphexec.cpu.lower.window import adapted_window, images_of, kernel_window, require_window
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.toom_cook import Scheme, powers, whole_schemes
from graphexec.ir.dtypes import FLOAT32, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, ceil_div, less, product, sample
from graphexec.ops import reductions
from graphexec.ops.backward.conv import ConvWeightGradient
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.matmul import matmul
from graphexec.ops.views import flip, moveaxis, narrow, reshape, squeeze, swapaxes
from graphexec.ops.windows import Conv, Slide, Window, output_space
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.products import is_pointwise
from graphexec.plan.tensor import Tensor

# These cut a sum into segments for threads to share. The thread count may not, or results would depend on it.
_MOST_SEGMENTS = 32
_SHORTEST_SEGMENT = 256  # pixels
_MOST_PARTIAL_SUMS = 1 << 17  # elements; larger weights are shared out by rows and columns

_ONE_TAP = Scheme(points=1, size=1, pieces=1)
_MOST_POINTS = 48  # of a tile; more would round too much


class SegmentGradients(Op):
    """What each segment of the pixels adds to `whole`, along a new first axis."""

    whole: ConvWeightGradient
    segments: int
    folds = False

    def infer(self, x: Value, gradient: Value) -> TensorType:
        return TensorType(x.dtype, (self.segments, *self.whole.infer(x, gradient).shape))


class TileValues(Op):
    """Each window of a 2-D image times a matrix of (taps, points) for each axis, as (points, tiles, channels).

    The lines of tiles are cut into equal `segments`, and each has its own run of points.
    """

    window: Window
    segments: int
    folds = False

    def infer(self, x: Value, down: Value, across: Value) -> TensorType:
        tiles = x.shape[0] * product(output_space("convolution", self.window, x)) // self.segments
        return TensorType(x.dtype, (self.segments * down.shape[1] * across.shape[1], tiles, x.shape[-1]))


def lower_nchw_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    """For a window of one pixel, each image adds a plain product of its planes."""
    (x, gradient), (output,) = call.inputs, call.outputs
    if op.groups != 1 or any((slide.taps, slide.before, slide.after) != (1, 0, 0) for slide in op.window):
        raise Declined("the window is more than one pixel")
    if not all((given := nchw_adapter.as_given(planner, each)) and given.pixel_step == 1 for each in call.inputs):
        raise Declined("the images are not in planes")
    if sample(x.shape[0] * output.size) > 2 * sample(x.size + gradient.size):
        raise Declined("the images' products would cost more than transposing them")
    for axis, slide in enumerate(op.window, 1):
        x = narrow(x, axis, 0, gradient.shape[axis], slide.stride)
    by_channel, by_filter = (flatten(moveaxis(each, -1, 1), 2) for each in (x, gradient))
    planner.alias(output, planner.tensor(reshape(reductions.sum(by_filter @ by_channel.mT, 0).T, output.shape)))


def lower_pointwise_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    """Where the weights outweigh the images, their gradient is made with filters first, as callers hold them."""
    (x, gradient), (output,) = call.inputs, call.outputs
    if not is_pointwise(Conv(op.window, op.groups)) or sample(output.size) < sample(x.size + gradient.size):
        raise Declined("not large weights for one pixel")
    by_filter = flatten(gradient, 0, -2).T @ flatten(x, 0, -2)
    planner.alias(output, planner.tensor(reshape(by_filter.T, output.shape)))


def lower_swapped_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    """A few filters would leave a vector mostly empty. With stride 1, the window can slide over the gradient."""
    (x, gradient), (output,) = call.inputs, call.outputs
    if op.groups != 1 or not sample(gradient.shape[-1]) < min(sample(x.shape[-1]), VECTOR_LANES):
        raise Declined("the filters are not few")
    window = tuple(s._replace(before=s.extent - 1 - s.before, after=s.extent - 1 - s.after) for s in op.window)
    if any(s.stride != 1 or less(s.before, 0) or less(s.after, 0) for s in window):
        raise Declined("a stride, or more padding than the window")
    swapped = swapaxes(ConvWeightGradient(window)(gradient, x), -1, -2)
    planner.alias(output, planner.tensor(flip(swapped, range(len(window)))))


def lower_winograd_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    """Tiles of the image and of the gradient are evaluated, their products summed by point, and those interpolated."""
    call.require(FLOAT32)
    if len(op.window) != 2 or any(slide.spacing[1:] != (1, 1) for slide in op.window):
        raise Declined("not a 2-D window, with no stride or dilation")
    (x, gradient), (output,) = call.inputs, call.outputs
    schemes = _cheapest_schemes(op, call)
    of_x, of_gradient, matrices = [], [], []
    for slide, scheme, length in zip(op.window, schemes, gradient.shape[1:], strict=False):
        overhang = ceil_div(length, scheme.size) * scheme.size - length
        of_x.append(Slide(scheme.points, scheme.size, 1, slide.before, slide.after + overhang))
        of_gradient.append(Slide(scheme.size, scheme.size, 1, 0, overhang))
        matrices.append(_matrices(scheme))
    for_x, for_gradient, for_sums = zip(*matrices, strict=True)
    lines = x.shape[0] * of_gradient[0].positions(gradient.shape[1])
    interpolation = np.kron(*for_sums)
    # With segments, a thread multiplies the values that it made. That is worth four times the usual partial sums.
    affordable = _segments(call, interpolation.shape[1] * product(output.shape[2:]) // 4)
    segments = math.gcd(lines, affordable, 8) if isinstance(lines, int) else 1
    pixels = TileValues(tuple(of_x), segments)(x, *(x.graph.constant(m, FLOAT32) for m in for_x))
    upstream = TileValues(tuple(of_gradient), segments)(gradient, *(x.graph.constant(m, FLOAT32) for m in for_gradient))
    points = sample(pixels.shape[0])
    by_point = SegmentGradients(ConvWeightGradient((Slide(1),), op.groups), points)(pixels, upstream)
    tiled = x.graph.constant(np.tile(interpolation, segments), FLOAT32)
    sums = reshape(matmul(tiled, reshape(by_point, (points, -1))), output.shape)
    result = planner.dense(nan_where_unsure(op, x, gradient, sums))
    _emit_sums(planner, "mend weight gradient", op, call, result, segments=1, mends=True)
    planner.alias(output, result)


def _cheapest_schemes(op: ConvWeightGradient, call: Call) -> tuple[Scheme, ...]:
    x, gradient = call.inputs
    taps = tuple(slide.taps for slide in op.window)
    layer = cost_model.Layer(tuple(map(sample, gradient.shape)), taps, sample(x.shape[-1]))
    samples = sample_count(op.window, x)

    def cycles(schemes: tuple[Scheme, ...]) -> float:
        return cost_model.toom_cook_gradient(layer, op.groups, schemes, samples)

    pairs = itertools.product(*(whole_schemes(count) if count > 1 else [_ONE_TAP] for count in taps))
    best = min((pair for pair in pairs if pair[0].points * pair[1].points <= _MOST_POINTS), key=cycles, default=None)
    if best is None or cycles(best) >= cost_model.direct_gradient(layer, op.groups):
        raise Declined("the direct algorithm costs less")
    return best


def _segments(call: Call, sums: Dim) -> int:
    """Into how many to cut the pixels, if each takes so many `sums`. A power of two, for threads to share equally."""
    by_length = sample(product(call.inputs[1].shape[:-1])) // _SHORTEST_SEGMENT
    return 1 << int(math.log2(max(min(_MOST_SEGMENTS, by_length, _MOST_PARTIAL_SUMS // max(sample(sums), 1)), 1)))


def _matrices(scheme: Scheme) -> tuple[Array, ...]:
    """To evaluate pixels, to evaluate the gradient, and to interpolate. Each has a column for each point."""
    if scheme == _ONE_TAP:
        return (np.ones((1, 1)),) * 3
    return np.linalg.inv(powers(scheme, scheme.points)), powers(scheme, scheme.size).T, powers(scheme, scheme.taps).T


def lower_weight_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    require_window(op.window, call)
    (x, gradient), (output,) = call.inputs, call.outputs
    segments = _segments(call, output.size)
    if op.groups > 1 and nchw_adapter.suits_nchw_adapter(
        planner, x
    ):  # a cut through an image costs its slabs an overlap
        segments = min(segments, max(sample(x.shape[0]), _MOST_SEGMENTS // 4))
    parts = SegmentGradients(op, segments)(x, gradient)
    planner.alias(output, planner.tensor(reductions.sum(parts, 0) if segments > 1 else squeeze(parts, 0)))


def lower_segment_gradients(planner: CpuPlanner, op: SegmentGradients, call: Call) -> None:
    x, gradient = call.inputs
    out = planner.result(call.outputs[0])
    if _suits_nchw_adapter(planner, op, call):
        groups = kernel_groups(op.whole.groups, out.shape)
        window = adapted_window(op.whole.window, call, groups.channels)
        sums = structs.WeightGradient(window=window, groups=groups, segments=op.segments, out=out)
        upstream = nchw_adapter.as_given(planner, gradient)
        nchw_adapter.emit_nchw_adapter(planner, "weight gradient", x, upstream, structs.NchwAdapter(gradient=sums))
    else:
        _emit_sums(planner, "weight gradient", op.whole, call, out, op.segments)


def _suits_nchw_adapter(planner: CpuPlanner, op: SegmentGradients, call: Call) -> bool:
    x, gradient = call.inputs
    if not (
        keeps_vectors(kernel_groups(op.whole.groups, call.outputs[0].shape))
        and nchw_adapter.suits_nchw_adapter(planner, x)
    ):
        return False
    has_enough_lines = less(0, gradient.size) and not less(product(gradient.shape[:2]), op.segments)
    return has_enough_lines and nchw_adapter.as_given(planner, gradient) is not None


def _emit_sums(
    planner: CpuPlanner, name: str, op: ConvWeightGradient, call: Call, out: Tensor, segments: int, mends: bool = False
) -> None:
    images = images_of(planner, op.window, call, in_place=False)
    gradient = call.inputs[1]
    groups = kernel_groups(op.groups, call.outputs[0].shape)
    arguments = structs.WeightGradient(
        window=kernel_window(op.window, images, groups.channels),
        x=images,
        gradient=planner.dense(gradient),
        pixels=product(gradient.shape[:-1]),
        groups=groups,
        segments=segments,
        out=out,
        mends=mends,
    )
    planner.emit(name, arguments)


def lower_tile_values(planner: CpuPlanner, op: TileValues, call: Call) -> None:
    x, *matrices = map(planner.dense, call.inputs)
    down, across = (structs.Evaluation(matrix=matrix, points=matrix.shape[1]) for matrix in matrices)
    window = kernel_window(op.window, Tensor.dense(x.buffer, x.type), x.shape[-1])  # with tidy strides
    out = planner.result(call.outputs[0])
    arguments = structs.TileValues(
        window=window,
        images=x.shape[0],
        segments=op.segments,
        x=x,
        down=down,
        across=across,
        out=out,
    )
    planner.emit("tile values", arguments)
