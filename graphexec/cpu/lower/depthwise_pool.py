"""Pooling and depthwise convolution."""

from graphexec._kernels.conv.depthwise_pool import Gathering
from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower import nchw_adapter
from graphexec.cpu.lower.window import adapted_window, kernel_window, require_window, with_contiguous_channels
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.size import Dim, less, product, sample
from graphexec.ops.backward.conv import DepthwiseTranspose
from graphexec.ops.backward.pool import MaxPoolGradient, MaxPoolIndices
from graphexec.ops.fused import Fused
from graphexec.ops.views import broadcast_to, moveaxis, transpose
from graphexec.ops.windows import Conv, Pool, Window
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.tensor import Tensor

_LONG_LINE = 48  # pixels
_MOST_TRANSPOSED = 1 << 18  # elements of the planes that are transposed together
_MOST_PLANES = 32  # likewise; more would leave the threads of a single image uneven shares
_GATHERINGS = {"max": Gathering.LARGEST, "sum": Gathering.TOTAL, "mean": Gathering.MEAN}


def _emit_depthwise_pool(
    planner: CpuPlanner, name: str, window: Window, call: Call, gathering: int, weights: Tensor | None = None
) -> None:
    require_window(window, call)
    post_ops.check(call, in_place=True)
    x = call.inputs[0]
    if nchw_adapter.suits_nchw_adapter(planner, x):
        geometry = adapted_window(window, call, x.shape[-1])
        post, result = nchw_adapter.adapted_post_ops(planner, call)
        nested = structs.DepthwisePool(gathering=gathering, window=geometry, weights=weights, post=post)
        nchw_adapter.emit_nchw_adapter(planner, name, x, result, structs.NchwAdapter(depthwise=nested))
        return
    images = with_contiguous_channels(planner, window, x)
    arguments = structs.DepthwisePool(
        gathering=gathering,
        window=kernel_window(window, images, images.shape[-1]),
        images=images,
        weights=weights,
        lines=product(call.outputs[0].shape[:-2]),
        post=post_ops.encode(planner, call),
    )
    planner.emit(name, arguments)


@takes_post_ops
def lower_pool(planner: CpuPlanner, op: Pool, call: Call) -> None:
    _emit_depthwise_pool(planner, f"{op.kind} pool", op.window, call, gathering=_GATHERINGS[op.kind])


@takes_post_ops
def lower_nchw_pool(planner: CpuPlanner, op: Pool, call: Call) -> None:
    """From planes to planes, neither needs transposing."""
    require_window(op.window, call)
    (images,), (output,) = call.inputs, call.outputs
    given = nchw_adapter.as_given(planner, images)
    wanted = nchw_adapter.as_wanted(planner, output)
    nchw = [0, images.ndim - 1, *range(1, images.ndim - 1)]
    if not (given and wanted and given.pixel_step == wanted.pixel_step == 1 and sample(images.shape[-2]) >= _LONG_LINE):
        raise Declined("not from planes with long lines to planes")
    x = planner.dense(transpose(images, nchw))
    planes = x.reshape((x.shape[0] * x.shape[1], *x.shape[2:]))
    assert planes
    window = kernel_window(op.window, planes, 1)
    pooled = op(images) if call.chain else output
    out = planner.result(pooled, nchw)
    arguments = structs.NchwPool(gathering=_GATHERINGS[op.kind], window=window, planes=planes.shape[0], x=x, out=out)
    planner.emit(f"{op.kind} pool of planes", arguments)
    if call.chain:  # in the planes' order too
        operands = [transpose(broadcast_to(operand, output.shape), nchw) for operand in (pooled, *call.operands)]
        planner.alias(output, planner.tensor(moveaxis(Fused(None, 0, call.chain)(*operands), 1, -1)))


def lower_max_pool_winners(planner: CpuPlanner, op: MaxPoolGradient | MaxPoolIndices, call: Call) -> None:
    require_window(op.window, call)
    images = call.inputs[0]
    (output,) = call.outputs
    *shape, channels = images.shape
    if not less(product(shape[1:]), 2**31):
        raise Declined("the pixels' numbers do not fit 32 bits")
    nchw = [0, images.ndim - 1, *range(1, images.ndim - 1)]
    order = list(range(images.ndim))
    planes: Dim = 0
    if planner.tensor(images).transpose(nchw).is_dense:
        together = min(_MOST_TRANSPOSED // max(sample(product(shape[1:])), 1) // 16 * 16, _MOST_PLANES)
        if isinstance(op, MaxPoolGradient) and min(together, sample(channels)) >= 16:
            order, planes, channels = nchw, channels, together
        elif sample(channels) < 16 or sample(shape[-1]) >= _LONG_LINE:  # short lines are cheaper to transpose
            order = nchw
            shape[0] = shape[0] * channels
            channels = 1
    x, *gradient = (planner.dense(transpose(value, order)) for value in call.inputs)
    out = planner.result(output, order)
    window = kernel_window(op.window, planner.tensor(images), channels)
    arguments = structs.MaxGradient(window=window, images=shape[0], planes=planes, x=x)
    if gradient:
        planner.emit("max pool gradient", arguments.replace(gradient=gradient[0], out=out))
    else:
        planner.emit("max pool indices", arguments.replace(indices=out))


@takes_post_ops
def lower_depthwise(planner: CpuPlanner, op: Conv, call: Call) -> None:
    filters = call.inputs[1]
    if filters.shape[-2:] != (1, op.groups):
        raise Declined("not one filter for each channel")
    _emit_depthwise_pool(
        planner, "depthwise", op.window, call, gathering=Gathering.WEIGHTED, weights=planner.dense(filters)
    )


def lower_depthwise_transpose(planner: CpuPlanner, op: DepthwiseTranspose, call: Call) -> None:
    require_window(op.window, call)
    x, filters, bias = map(planner.dense, call.inputs)
    (output,) = call.outputs
    out = planner.result(output)
    wanted = nchw_adapter.as_wanted(planner, output)
    if wanted:
        planner.alias(output, wanted.data)
    window = kernel_window(op.window, out, x.shape[-1])
    for name, length in zip("xyz", reversed(x.shape[1:-1]), strict=False):
        window = window.replace(**{name: getattr(window, name).replace(positions=length)})
    lines = product(out.shape[:-2])
    result = wanted.struct if wanted else structs.Blocks(data=out)
    arguments = structs.DepthwiseTranspose(
        window=window, lines=lines, x=x, weights=filters, bias=bias, result=result, is_staged=wanted is not None
    )
    planner.emit("depthwise transpose", arguments)
