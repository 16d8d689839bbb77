"""The gradients of a convolution's weights and of max pooling."""

from dataclasses import dataclass

from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.cpu.windows import images_of, require_window, window_fields
from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import product, sample
from graphexec.ops import reductions
from graphexec.ops.adjoints import ConvWeightGradient, MaxPoolGradient, MaxPoolIndices, pad_for
from graphexec.ops.views import squeeze
from graphexec.plan.lowering import Call
from graphexec.plan.tensor import Tensor

# These cut a sum into segments for threads to share. The thread count may not, or results would depend on it.
_MOST_SEGMENTS = 32
_SHORTEST_SEGMENT = 512  # pixels
_MOST_PARTIAL_SUMS = 1 << 17  # elements; larger weights are shared out by rows


@dataclass(frozen=True)
class SegmentGradients(Op):
    """What each segment of the pixels adds to `whole`, along a new first axis. The window has no padding."""

    whole: ConvWeightGradient
    segments: int
    folds = False

    def infer(self, x: Value, gradient: Value) -> TensorType:
        return TensorType(x.dtype, (self.segments, *self.whole.infer(x, gradient).shape))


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
