"""Products, pooling and tables of bytes, and dynamic quantisation."""

from typing import Any

import numpy as np

from graphexec._kernels.conv.depthwise_pool import Gathering
from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec._kernels.quantised.dynamic_quantise import MOST_PARTS, PART_FLOATS
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower.depthwise_pool import window_fields, with_contiguous_channels
from graphexec.cpu.lower.gemm import batch_fields, matrix_counter
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.cpu.weights import int8 as int8_weights
from graphexec.ir.dtypes import FLOAT32, INT8, UINT8, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import product
from graphexec.ops.formulas import where
from graphexec.ops.quantised import DynamicQuantize, IntegerConv, IntegerMatMul, LookUp, limits
from graphexec.ops.rescaled import Grid, Requantised, Rescaled
from graphexec.ops.views import broadcast_to, expand_dims, moveaxis, reshape
from graphexec.ops.windows import Conv, Pool, Window
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.products import is_pointwise, merge_rows

Product = IntegerMatMul | IntegerConv | Rescaled | Requantised
OPS = Product | DynamicQuantize | LookUp  # composites that have kernels though their results are not floats


@lowering(Rescaled, Requantised, post_ops=True)
def lower_depthwise_bytes(planner: CpuPlanner, op: Rescaled | Requantised, call: Call) -> None:
    x, weights, x_zero, weights_zero, x_scale, weights_scale = call.inputs[:6]
    if not (isinstance(op.product, IntegerConv) and _is_depthwise(op.product, weights)):
        raise Declined("not one filter for each channel")
    if isinstance(op, Requantised) and op.sum:
        raise Declined("a residual is added")
    post_ops.check(call, in_place=isinstance(op, Rescaled))
    scale = x_scale * weights_scale
    if isinstance(op, Requantised):
        scale, bias = scale / op.grid.scale, call.inputs[6] / op.grid.scale
        ending = {"post": _bias(planner, bias, call), "bytes": _requantise(planner, op, call)}
    else:
        ending = {"post": post_ops.encode(planner, call)}
    taps = planner.dense((weights.astype(FLOAT32) - weights_zero.astype(FLOAT32)) * scale)
    fields = _depthwise_pool_fields(planner, op.product.window, x, x_zero, call)
    planner.emit(
        "DepthwisePool", "depthwise bytes", gathering=Gathering.WEIGHTED_BYTES, weights=taps, **fields, **ending
    )


def _is_depthwise(op: IntegerMatMul | IntegerConv, weights: Value) -> bool:
    return isinstance(op, IntegerConv) and weights.shape[-2:] == (1, op.groups)


@lowering(Pool)
def lower_pool_bytes(planner: CpuPlanner, op: Pool, call: Call) -> None:
    call.require(INT8, UINT8)
    if op.kind != "max":
        raise Declined(f"no kernel for the {op.kind} of bytes")
    (x,) = call.inputs
    fields = _depthwise_pool_fields(planner, op.window, x, x.graph.constant(0, x.dtype), call)
    out = _bytes_out(planner, Grid(x.dtype, 1, 0, *map(int, limits(x.dtype))), call)
    planner.emit("DepthwisePool", "max pool bytes", gathering=Gathering.LARGEST_BYTES, bytes=out, **fields)


def _depthwise_pool_fields(planner: CpuPlanner, window: Window, x: Value, zero: Value, call: Call) -> dict[str, Any]:
    images = with_contiguous_channels(planner, window, x)
    return {
        "window": window_fields(window, images, x.shape[-1]),
        "images": images,
        "coding": coding(planner, zero),
        "lines": product(call.outputs[0].shape[:-2]),
    }


@lowering(IntegerMatMul, IntegerConv, Rescaled, Requantised, post_ops=True)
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
        operands = _matrices(planner, x, weights, weights_zero, call)
    elif is_pointwise(Conv(integer.window, integer.groups)):
        operands = _matrices(planner, x, reshape(weights, weights.shape[-2:]), weights_zero, call)
    else:
        operands = _patches(planner, integer, x, weights, weights_zero, call)
    planner.emit(
        "Int8Gemm",
        "convolution bytes" if "window" in operands else "gemm bytes",
        coding=coding(planner, x_zero),
        b_has_zeros=int8_weights.has_zero_points(weights_zero),
        **operands,
        rescaling=rescaling(planner, op, call),
    )


def _matrices(planner: CpuPlanner, x: Value, weights: Value, zeros: Value, call: Call) -> dict[str, Any]:
    depth, columns = weights.shape[-2:]
    a = planner.laid_out(x, lambda tensor: tensor.has_contiguous_rows)
    shape, a_strides, b_strides = merge_rows(a, matrix_counter(weights), call.outputs[0].shape)
    return {
        "rows": shape[-1],
        "depth": depth,
        "columns": columns,
        "a": a,
        "a_batch_strides": list(a_strides[:-1]),
        "a_stride": a_strides[-1],
        **int8_weights.fields(planner, weights.mT, zeros),
        "b_batch_strides": list(b_strides[:-1]),
        **batch_fields(shape[:-1]),
    }


def _patches(
    planner: CpuPlanner, op: IntegerConv, x: Value, weights: Value, zeros: Value, call: Call
) -> dict[str, Any]:
    images = with_contiguous_channels(planner, op.window, x)
    weights, groups = _wider_groups(weights, zeros, op.groups)
    channels, depth, columns = weights.shape[-2], product(weights.shape[:-1]), weights.shape[-1] // groups
    return {
        "rows": product(call.outputs[0].shape[:-1]),
        "depth": depth,
        "columns": columns,
        "a": images,
        "a_batch_strides": [channels],
        "window": window_fields(op.window, images, channels),
        **int8_weights.fields(planner, reshape(moveaxis(weights, -1, 0), (groups, columns, depth)), zeros),
        "b_batch_strides": [1],
        "side_by_side": True,
        **batch_fields((groups,)),
    }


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


def rescaling(planner: CpuPlanner, op: Product, call: Call) -> dict[str, Any]:
    """The Rescaling struct, with the node's result allocated."""
    if not isinstance(op, Rescaled | Requantised):
        return {"post": post_ops.encode(planner, call)}
    x_scale, weights_scale = call.inputs[4:6]
    scales = {
        "a_scale": planner.tensor(x_scale),
        "b_scales": planner.dense(weights_scale),
        "b_scale_stride": weights_scale.size != 1,
    }
    if isinstance(op, Rescaled):
        return scales | {"post": post_ops.encode(planner, call, overwrites_residual=True)}
    post, out = _bias(planner, call.inputs[6], call), _requantise(planner, op, call)
    if op.sum:
        value, grid = call.inputs[8], op.sum.residual
        residual = planner.rows(broadcast_to(value, call.outputs[0].shape))
        out |= {
            "residual": residual,
            "residual_stride": residual.strides[0],
            "residual_coding": coding(planner, value.graph.constant(grid.zero, grid.dtype)),
            "residual_scale": grid.scale,
            "sum_rounding": _rounding(op.sum.result),
        }
        own, *others = (planner.tensor(v).buffer for v in (value, *call.inputs[:8]) if v is value or not v.data)
        if residual.is_dense and residual.offset == 0 and own is residual.buffer and own not in others:
            out["out"].may_replace(residual)
    return scales | {"post": post, "bytes": out}


def _bias(planner: CpuPlanner, bias: Value, call: Call) -> dict[str, Any]:
    return {} if bias.scalar == 0 else {"bias": planner.dense(broadcast_to(bias, call.outputs[0].shape[-1:]))}


def _requantise(planner: CpuPlanner, op: Requantised, call: Call) -> dict[str, Any]:
    return _bytes_out(planner, op.grid, call) | {"ends": planner.dense(call.inputs[7])}


def _bytes_out(planner: CpuPlanner, grid: Grid, call: Call) -> dict[str, Any]:
    """The Requantise struct, with the node's result allocated."""
    out, stride = planner.result_rows(call.outputs[0])
    return {"out": out, "out_stride": stride, "rounding": _rounding(grid)}


def _rounding(grid: Grid) -> dict[str, Any]:
    return {"scale": grid.scale, "low": grid.low - grid.zero, "high": grid.high - grid.zero, "zero": grid.zero}


def coding(planner: CpuPlanner, zero: Value) -> dict[str, Any]:
    return {"zero": planner.tensor(zero), "flip": 128 if zero.dtype == INT8 else 0}


@lowering(LookUp)
def lower_look_up(planner: CpuPlanner, op: LookUp, call: Call) -> None:
    x, table = map(planner.dense, call.inputs)
    out = planner.result(call.outputs[0])
    out.buffer.may_replace = x.buffer if x.offset == 0 else None
    planner.emit("LookUp", "table", x=x, table=table, out=out, size=product(x.shape))


@lowering(DynamicQuantize)
def lower_dynamic_quantize(planner: CpuPlanner, op: DynamicQuantize, call: Call) -> None:
    call.require(FLOAT32)
    (x,) = call.inputs
    ranges = planner.scratch(TensorType(FLOAT32, (MOST_PARTS, PART_FLOATS)))
    common = {"x": planner.dense(x), "size": x.size, "ranges": ranges}
    results = dict(zip(("out", "scale", "zero"), map(planner.result, call.outputs), strict=True))
    planner.emit("DynamicQuantise", "range", **common)
    planner.emit("DynamicQuantise", "quantise", rounds=True, **common, **results)
