"""The gradients of a convolution's weights and of max pooling."""

from graphexec._kernels.adjoints import SLICE
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.cpu.windows import images_of, window_fields
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.op import Input
from graphexec.ir.size import product, sample
from graphexec.ops import reductions
from graphexec.ops.adjoints import ConvWeightGradient, MaxPoolGradient
from graphexec.ops.views import reshape
from graphexec.plan.lowering import Call

_ENOUGH_TASKS = 32  # not the thread count, on which a sum's order may not depend
_SHORTEST_SEGMENT = 768  # pixels; adding up shorter ones would cost a few percent


@lowering(ConvWeightGradient)
def lower_weight_gradient(planner: CpuPlanner, op: ConvWeightGradient, call: Call) -> None:
    images, gradient, (output,) = images_of(planner, op.window, call, in_place=False), call.inputs[1], call.outputs
    (*taps, channels, filters), groups, pixels = output.shape, op.groups, product(gradient.shape[:-1])
    depthwise = (channels, filters) == (1, groups)
    if depthwise:
        channels, filters, groups = filters, 1, 1
    tasks = groups * max(sample(product(taps)) * (sample(channels) // SLICE), 1)
    segments = max(min(_ENOUGH_TASKS // tasks, sample(pixels) // _SHORTEST_SEGMENT), 1)
    type_ = TensorType(FLOAT32, (segments, filters, product(taps) * channels))
    (partials,) = output.graph.apply(Input(f"partial sums {id(output)}", type_))  # a name for the kernel's result
    planner.emit(
        "WeightGradient",
        "weight gradient",
        window=window_fields(op.window, images, channels),
        x=images,
        gradient=planner.dense(gradient),
        pixels=pixels,
        groups=groups,
        filters=filters // groups,
        depthwise=depthwise,
        segments=segments,
        out=planner.result(partials),
    )
    total = reductions.sum(partials, 0) if segments > 1 else reshape(partials, type_.shape[1:])
    planner.alias(output, planner.tensor(reshape(total.T, output.shape)))


@lowering(MaxPoolGradient)
def lower_max_pool_gradient(planner: CpuPlanner, op: MaxPoolGradient, call: Call) -> None:
    images_of(planner, op.window, call, in_place=False)
    x, gradient = map(planner.dense, call.inputs)
    out = planner.result(call.outputs[0])
    window = window_fields(op.window, out, x.shape[-1])
    planner.emit("MaxGradient", "max pool gradient", window=window, images=x.shape[0], x=x, gradient=gradient, out=out)
