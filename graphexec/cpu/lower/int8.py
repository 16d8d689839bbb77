"""Products, pooling and lookup tables on int8, and dynamic quantisation."""

import numpy as np

from graphexec._kernels.conv.depthwise_pool import Gathering
from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec._kernels.quantised.dynamic_quantise import MOST_PARTS, PART_FLOATS
from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower.gemm import matrix_counter
from graphexec.cpu.lower.window import kernel_window, with_contiguous_channels
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import int8 as int8_weights
from graphexec.ir.dtypes import FLOAT32, INT8, UINT8, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import product
from graphexec.ops.formulas import where
from graphexec.ops.quantised import DynamicQuantize, IntegerConv, IntegerMatMul, LookUp, limits
from graphexec.ops.rescaled import Grid, Requantised, Rescaled
from graphexec.ops.views import broadcast_to, expand_dims, moveaxis, reshape
from graphexec.ops.windows import Conv, Pool, Window
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.products import is_pointwise, merge_rows

Product = IntegerMatMul | IntegerConv | Rescaled | Requantised
OPS = Product | DynamicQuantize | LookUp  # composites that have kernels though their results are not floats


@takes_post_ops
def lower_int8_depthwise(planner: CpuPlanner, op: Rescaled | Requantised, call: Call) -> None:
    weights, x_zero, weights_zero, x_scale, weights_scale = call.inputs[1:6]
    if not (isinstance(op.product, IntegerConv) and _is_depthwise(op.product, weights)):
        raise Declined("not one filter for each channel")
    if isinstance(op, Requantised) and op.sum:
        raise Declined("a residual is added")
    post_ops.check(call, in_place=isinstance(op, Rescaled))
    scale = x_scale * weights_scale
    if isinstance(op, Requantised):
        scale, bias = scale / op.grid.scale, call.inputs[6] / op.grid.scale
        post = _bias(planner, bias, call)
        out = _requantise(planner, op, call)
    else:
        post = post_ops.encode(planner, call)
        out = structs.Requantise()
    taps = planner.dense((weights.astype(FLOAT32) - weights_zero.astype(FLOAT32)) * scale)
    depthwise = _depthwise_pool(planner, Gathering.WEIGHTED_INT8, op.product.window, x_zero, call)
    planner.emit("depthwise int8", depthwise.replace(weights=taps, post=post, requantise=out))


def _is_depthwise(op: IntegerMatMul | IntegerConv, weights: Value) -> bool:
    return isinstance(op, IntegerConv) and weights.shape[-2:] == (1, op.groups)


def lower_int8_pool(planner: CpuPlanner, op: Pool, call: Call) -> None:
    call.require(INT8, UINT8)
    if op.kind != "max":
        raise Declined(f"no kernel for the {op.kind} of int8")
    (x,) = call.inputs
    depthwise = _depthwise_pool(planner, Gathering.LARGEST_INT8, op.window, x.graph.constant(0, x.dtype), call)
    out = _int8_out(planner, Grid(x.dtype, 1, 0, *map(int, limits(x.dtype))), call)
    planner.emit("max pool int8", depthwise.replace(requantise=out))


def _depthwise_pool(
    planner: CpuPlanner, gathering: int, window: Window, zero: Value, call: Call
) -> structs.DepthwisePool:
    x = call.inputs[0]
    images = with_contiguous_channels(planner, window, x)
    return structs.DepthwisePool(
        gathering=gathering,
        window=kernel_window(window, images, x.shape[-1]),
        images=images,
        coding=coding(planner, zero),
        lines=product(call.outputs[0].shape[:-2]),
    )


@takes_post_ops
def lower_int8_gemm(planner: CpuPlanner, op: Product, call: Call) -> None:
    integer = op.product if isinstance(op, Rescaled | Requantised) else op
    x, weights, x_zero, weights_zero = call.inputs[:4]
    if not {x.dtype, weights.dtype} <= {INT8, UINT8}:
        raise Declined(f"no kernel for {x.dtype} and {weights.dtype}")
    if x_zero.size != 1 or weights_zero.size not in (1, *weights_zero.shape[-1:]):
        raise Declined("zero points vary along more than the columns")
    # A depthwise convolution is faster by its own kernel, even if its post-ops must then be a step of their own.
    post_ops.check(call, in_place=isinstance(op, Rescaled) and _is_depthwise(integer, weights))
    if isinstance(integer, IntegerMatMul):
        gemm = _matrices(planner, x, weights, weights_zero, call)
    elif is_pointwise(Conv(integer.window, integer.groups)):
        gemm = _matrices(planner, x, reshape(weights, weights.shape[-2:]), weights_zero, call)
    else:
        gemm = _im2col(planner, integer, x, weights, weights_zero, call)
    gemm = gemm.replace(
        coding=coding(planner, x_zero),
        b_has_zeros=int8_weights.has_zero_points(weights_zero),
        rescaling=rescaling(planner, op, call),
    )
    planner.emit("convolution int8" if gemm.window else "gemm int8", gemm)


def _matrices(planner: CpuPlanner, x: Value, weights: Value, zeros: Value, call: Call) -> structs.Int8Gemm:
    a = planner.laid_out(x, lambda tensor: tensor.has_contiguous_rows)
    (*batch, rows), a_strides, b_strides = merge_rows(a, matrix_counter(weights), call.outputs[0].shape)
    return int8_weights.gemm_by(planner, weights.mT, zeros).replace(
        rows=rows,
        a=a,
        a_batch_strides=a_strides[:-1],
        a_stride=a_strides[-1],
        b_batch_strides=b_strides[:-1],
        batch_rank=len(batch),
        batch_shape=batch,
        matrices=product(batch),
    )


def _im2col(
    planner: CpuPlanner, op: IntegerConv, x: Value, weights: Value, zeros: Value, call: Call
) -> structs.Int8Gemm:
    images = with_contiguous_channels(planner, op.window, x)
    weights, groups = _wider_groups(weights, zeros, op.groups)
    channels = weights.shape[-2]
    depth = product(weights.shape[:-1])
    columns = weights.shape[-1] // groups
    return int8_weights.gemm_by(planner, reshape(moveaxis(weights, -1, 0), (groups, columns, depth)), zeros).replace(
        rows=product(call.outputs[0].shape[:-1]),
        a=images,
        a_batch_strides=[channels],
        window=kernel_window(op.window, images, channels),
        b_batch_strides=[1],
        batch_rank=1,
        batch_shape=[groups],
        matrices=groups,
        side_by_side=True,
    )


def _wider_groups(weights: Value, zeros: Value, groups: int) -> tuple[Value, int]:
    """Neighbouring groups join until their filters fill a vector. Each has zeros for the channels of the others."""
    *taps, channels, filters = weights.shape
    if groups == 1 or not isinstance(filters, int) or filters == 0:
        return weights, groups
    width = filters // groups
    joined = max(count for count in range(1, max(VECTOR_LANES // width, 1) + 1) if groups % count == 0)
    if joined == 1:
        return weights, groups
    is_own = np.arange(filters) // width % joined == np.arange(joined)[:, None, None]
    padded = where(is_own, expand_dims(weights, -3), zeros)
    return reshape(padded, (*taps, joined * channels, filters)), groups // joined


def rescaling(planner: CpuPlanner, op: Product, call: Call) -> structs.Rescaling:
    """This allocates the node's result."""
    if not isinstance(op, Rescaled | Requantised):
        return structs.Rescaling(post=post_ops.encode(planner, call))
    x_scale, weights_scale = call.inputs[4:6]
    scales = structs.Rescaling(
        a_scale=planner.tensor(x_scale), b_scales=planner.dense(weights_scale), b_scale_stride=weights_scale.size != 1
    )
    if isinstance(op, Rescaled):
        return scales.replace(post=post_ops.encode(planner, call, overwrites_residual=True))
    post = _bias(planner, call.inputs[6], call)
    requantise = _requantise(planner, op, call)
    if op.sum:
        value = call.inputs[8]
        grid = op.sum.residual
        residual = planner.rows(broadcast_to(value, call.outputs[0].shape))
        requantise = requantise.replace(
            residual=residual,
            residual_stride=residual.strides[0],
            residual_coding=coding(planner, value.graph.constant(grid.zero, grid.dtype)),
            residual_scale=grid.scale,
            sum_rounding=_rounding(op.sum.result),
        )
        own, *others = (planner.tensor(v).buffer for v in (value, *call.inputs[:8]) if v is value or not v.data)
        if residual.is_dense and residual.offset == 0 and own is residual.buffer and own not in others:
            assert requantise.out
            requantise.out.may_replace(residual)
    return scales.replace(post=post, requantise=requantise)


def _bias(planner: CpuPlanner, bias: Value, call: Call) -> structs.PostOps:
    row = None if bias.scalar == 0 else planner.dense(broadcast_to(bias, call.outputs[0].shape[-1:]))
    return structs.PostOps(bias=row)


def _requantise(planner: CpuPlanner, op: Requantised, call: Call) -> structs.Requantise:
    return _int8_out(planner, op.grid, call).replace(ends=planner.dense(call.inputs[7]))


def _int8_out(planner: CpuPlanner, grid: Grid, call: Call) -> structs.Requantise:
    """This allocates the node's result."""
    out, stride = planner.result_rows(call.outputs[0])
    return structs.Requantise(out=out, out_stride=stride, rounding=_rounding(grid))


def _rounding(grid: Grid) -> structs.Rounding:
    return structs.Rounding(scale=grid.scale, low=grid.low - grid.zero, high=grid.high - grid.zero, zero=grid.zero)


def coding(planner: CpuPlanner, zero: Value) -> structs.Coding:
    return structs.Coding(zero=planner.tensor(zero), flip=128 if zero.dtype == INT8 else 0)


def lower_look_up(planner: CpuPlanner, op: LookUp, call: Call) -> None:
    x, table = map(planner.dense, call.inputs)
    out = planner.result(call.outputs[0])
    out.buffer.may_replace = x.buffer if x.offset == 0 else None
    planner.emit("table", structs.LookUp(x=x, table=table, out=out, size=product(x.shape)))


def lower_dynamic_quantize(planner: CpuPlanner, op: DynamicQuantize, call: Call) -> None:
    call.require(FLOAT32)
    (x,) = call.inputs
    ranges = planner.scratch(TensorType(FLOAT32, (MOST_PARTS, PART_FLOATS)))
    measuring = structs.DynamicQuantise(x=planner.dense(x), size=x.size, ranges=ranges)
    out, scale, zero = map(planner.result, call.outputs)
    planner.emit("range", measuring)
    planner.emit("quantise", measuring.replace(rounds=True, out=out, scale=scale, zero=zero))
