"""The gradients of a convolution's weights and of max pooling."""

from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.cpu.windows import images_of, window_fields
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.op import Input
from graphexec.ir.size import product, sample
from graphexec.ops import reductions
from graphexec.ops.adjoints import ConvWeightGradient, MaxPoolGradient
from graphexec.ops.movement import pad_constant
from graphexec.ops.views import squeeze
from graphexec.plan.lowering import Call

# These cut a sum into segments for threads to share. The thread count may not, or results would depend on it.
_MOST_SEGMENTS = 32
_SHORTEST_SEGMENT = 512  # pixels
_MOST_PARTIAL_SUMS = 1 << 17  # elements; larger weights are shared out by rows


@lowering(ConvWeightGradient)
def lower_weight_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    (x, gradient), (output,) = call.inputs, call.outputs
    padded = pad_constant(x, [(0, 0), *((slide.before, slide.after) for slide in op.window), (0, 0)])
    window = tuple(slide._replace(before=0, after=0) for slide in op.window)
    images = images_of(planner, window, call._replace(inputs=(padded,)), in_place=False)
    (channels, filters), pixels = output.shape[-2:], product(gradient.shape[:-1])
    depthwise = (channels, filters) == (1, op.groups)
    groups = 1 if depthwise else op.groups
    affordable = _MOST_PARTIAL_SUMS // max(sample(output.size), 1)
    segments = max(min(_MOST_SEGMENTS, sample(pixels) // _SHORTEST_SEGMENT, affordable), 1)
    type_ = TensorType(FLOAT32, (segments, *output.shape))
    (partials,) = output.graph.apply(Input(f"partial sums {id(output)}", type_))  # a name for the kernel's result
    planner.emit(
        "WeightGradient",
        "weight gradient",
        window=window_fields(window, images, channels),
        x=images,
        gradient=planner.dense(gradient),
        pixels=pixels,
        groups=groups,
        filters=filters // groups,
        depthwise=depthwise,
        segments=segments,
        out=planner.result(partials),
    )
    planner.alias(output, planner.tensor(reductions.sum(partials, 0) if segments > 1 else squeeze(partials, 0)))


@lowering(MaxPoolGradient)
def lower_max_pool_gradient(planner: CpuPlanner, op: MaxPoolGradient, call: Call) -> None:
    images_of(planner, op.window, call, in_place=False)
    x, gradient = map(planner.dense, call.inputs)
    out = planner.result(call.outputs[0])
    window = window_fields(op.window, out, x.shape[-1])
    planner.emit("MaxGradient", "max pool gradient", window=window, images=x.shape[0], x=x, gradient=gradient, out=out)
