"""The gradients of a convolution's weights and of max pooling."""

from dataclasses import dataclass

import numpy as np

from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.cpu.toom import Scheme, powers
from graphexec.cpu.windows import images_of, require_window, window_fields
from graphexec.ir.dtypes import FLOAT32, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, ceil_div, product, sample
from graphexec.ops import reductions
from graphexec.ops.adjoints import ConvWeightGradient, MaxPoolGradient, MaxPoolIndices, pad_for
from graphexec.ops.views import reshape, squeeze, swapaxes
from graphexec.ops.windows import Slide, Window, output_space
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Tensor

# These cut a sum into segments for threads to share. The thread count may not, or results would depend on it.
_MOST_SEGMENTS = 32
_SHORTEST_SEGMENT = 512  # pixels
_MOST_PARTIAL_SUMS = 1 << 17  # elements; larger weights are shared out by rows

_TILE = Scheme(points=6, size=4, pieces=1)
# In multiply-adds, measured on Zen 5:
_TRANSFORM_COST = 28  # of making an element of a transformed image
_SUM_COST = 48  # of storing a sum, and transforming it back


@dataclass(frozen=True)
class SegmentGradients(Op):
    """What each segment of the pixels adds to `whole`, along a new first axis. The window has no padding."""

    whole: ConvWeightGradient
    segments: int
    folds = False

    def infer(self, x: Value, gradient: Value) -> TensorType:
        return TensorType(x.dtype, (self.segments, *self.whole.infer(x, gradient).shape))


@dataclass(frozen=True)
class MixLines(Op):
    """A matrix of up to 6 by 6 times the pixels of a window that is one pixel wide. The results lie side by side."""

    window: Window
    folds = False

    def infer(self, x: Value, matrix: Value) -> TensorType:
        space = output_space("convolution", self.window, x)
        return TensorType(x.dtype, (x.shape[0], *space, matrix.shape[0] * x.shape[-1]))


@lowering(ConvWeightGradient)
def lower_winograd_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    """Winograd's algorithm down the columns: 4 lines by 3 taps take 6 products. Each is a group of a 1-D gradient."""
    call.require(FLOAT32)
    (x, gradient), (output,), (down, *across) = call.inputs, call.outputs, op.window
    if op.groups != 1 or len(across) != 1 or down.spacing != (_TILE.taps, 1, 1):
        raise Declined("not 3 taps down an image, with stride 1 and one group")
    (batch, height, width, filters), (_, taps, channels, _) = gradient.shape, output.shape
    tiles, products = ceil_div(height, _TILE.size), sample(taps * channels * filters)
    tile_cost = _TILE.points * (products + _TRANSFORM_COST * sample(channels + filters))
    cost = sample(batch * tiles * width) * tile_cost + _TILE.points * _SUM_COST * products
    if cost >= sample(batch * height * width) * _TILE.taps * products:
        raise Declined("the direct algorithm costs less")

    def transformed(images: Value, matrix: Array, lines: tuple[Dim, Dim], pixels: tuple[Dim, Dim]) -> Value:
        slide = Slide(matrix.shape[1], _TILE.size, 1, lines[0], lines[1] + tiles * _TILE.size - height)
        return MixLines((slide, Slide(1, 1, 1, *pixels)))(images, x.graph.constant(matrix, FLOAT32))

    evaluation = np.linalg.inv(powers(_TILE, _TILE.points)).T
    sums = ConvWeightGradient((Slide(1), across[0]._replace(before=0, after=0)), _TILE.points)(
        transformed(x, evaluation, (down.before, down.after), (across[0].before, across[0].after)),
        transformed(gradient, powers(_TILE, _TILE.size), (0, 0), (0, 0)),
    )
    lines = MixLines((Slide(_TILE.points), Slide(1)))(
        reshape(sums, (taps * channels, _TILE.points, 1, filters)),
        x.graph.constant(powers(_TILE, _TILE.taps).T, FLOAT32),
    )
    by_line = swapaxes(reshape(lines, (taps, channels, _TILE.taps, filters)), 1, 2)
    planner.alias(output, planner.tensor(swapaxes(by_line, 0, 1)))


@lowering(MixLines)
def lower_mix_lines(planner: CpuPlanner, op: MixLines, call: Call) -> None:
    x, matrix = map(planner.dense, call.inputs)
    window = window_fields(op.window, x, x.shape[-1])
    sizes = {"images": x.shape[0], "mixtures": matrix.shape[0]}
    planner.emit(
        "MixLines", "mix lines", window=window, x=x, matrix=matrix, out=planner.result(call.outputs[0]), **sizes
    )


@lowering(ConvWeightGradient)
def lower_weight_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    require_window(op.window, call)
    (x, gradient), (output,) = call.inputs, call.outputs
    padded = pad_for(op.window, x)
    whole = ConvWeightGradient(tuple(slide._replace(before=0, after=0) for slide in op.window), op.groups)
    affordable = _MOST_PARTIAL_SUMS // max(sample(output.size), 1)
    segments = max(min(_MOST_SEGMENTS, sample(product(gradient.shape[:-1])) // _SHORTEST_SEGMENT, affordable), 1)
    parts = SegmentGradients(whole, segments)(padded, gradient)
    planner.alias(output, planner.tensor(reductions.sum(parts, 0) if segments > 1 else squeeze(parts, 0)))


@lowering(SegmentGradients)
def lower_segment_gradients(planner: CpuPlanner, op: SegmentGradients, call: Call) -> None:
    window, gradient, (output,) = op.whole.window, call.inputs[1], call.outputs
    images, (channels, filters) = images_of(planner, window, call, in_place=False), output.shape[-2:]
    depthwise = (channels, filters) == (1, op.whole.groups)
    groups = 1 if depthwise else op.whole.groups
    planner.emit(
        "WeightGradient",
        "weight gradient",
        window=window_fields(window, images, channels),
        x=images,
        gradient=planner.dense(gradient),
        pixels=product(gradient.shape[:-1]),
        groups=groups,
        filters=filters // groups,
        depthwise=depthwise,
        segments=op.segments,
        out=planner.result(output),
    )


@lowering(MaxPoolGradient, MaxPoolIndices)
def lower_max_pool_winners(planner: CpuPlanner, op: MaxPoolGradient | MaxPoolIndices, call: Call) -> None:
    require_window(op.window, call)
    (x, *gradient), out = map(planner.dense, call.inputs), planner.result(call.outputs[0])
    window = window_fields(op.window, Tensor.dense(x.buffer, x.type), x.shape[-1])  # with tidy strides
    name, results = ("gradient", {"gradient": gradient[0], "out": out}) if gradient else ("indices", {"indices": out})
    planner.emit("MaxGradient", f"max pool {name}", window=window, images=x.shape[0], x=x, **results)
