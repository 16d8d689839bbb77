"""ONNX Runtime's fused float operators, spelt out again. Our rewrites fuse them in their own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphexec.ir.dtypes import INT32
from graphexec.ir.graph import Value
from graphexec.onnx.operators.arithmetic import swish
from graphexec.onnx.operators.linear import gemm, scaled
from graphexec.onnx.operators.norms import layer_normalization, rms_normalization
from graphexec.onnx.operators.recurrent import activation as activation_named
from graphexec.onnx.operators.windows import conv
from graphexec.onnx.registry import OPERATORS, operator
from graphexec.ops import reductions
from graphexec.ops.formulas import gelu_erf, gelu_tanh, silu
from graphexec.ops.functional.activations import hardswish
from graphexec.ops.functional.arithmetic import clip
from graphexec.ops.movement import iota, take
from graphexec.ops.views import broadcast_to, moveaxis, reshape, swapaxes


def plus(x: Value, *terms: Value | None) -> Value:
    return sum((term for term in terms if term is not None), x)


@operator("com.microsoft.BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return gelu_erf(x + bias)


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return gelu_tanh(plus(x, bias))


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


@operator("com.microsoft.ScaledSiLU")
def scaled_silu(x: Value, scale: Value | None = None, *, alpha: float = 1) -> Value:
    return silu((x * (alpha if scale is None else reshape(scale, ()))).astype(x.dtype))


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, transposed: int, batch_second: int) -> Value:
        x = moveaxis(x, 0, -2) if batch_second else x
        return swapaxes(x, -1, -2) if transposed and x.ndim > 1 else x

    return scaled(arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB), alpha)


@operator("com.microsoft.FusedGemm")
def fused_gemm(*inputs: Value, activation: str = "", **attributes: Any) -> Value:
    """The activation is a standard operator, whose attributes are ours that have a prefix."""
    prefixed = {name for name in attributes if name.startswith("activation_")}
    y = gemm(*inputs, **{name: value for name, value in attributes.items() if name not in prefixed})
    if not activation:
        return y
    parameters = {name.removeprefix("activation_"): attributes[name] for name in prefixed}
    activated: Value = OPERATORS[activation].convert(y, **parameters)
    return activated


def _activated(x: Value, name: str, parameters: Sequence[float]) -> Value:
    if name == "Clip":
        return clip(x, *parameters)
    if name == "HardSwish":
        return hardswish(x)
    return activation_named(name, list(parameters[:1]), list(parameters[1:]))(x) if name else x


@operator("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **rest: Any,
) -> Value:
    return _activated(plus(conv(x, weights, bias, **rest), residual), activation, activation_params)


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = plus(x, bias, skip)
    return *layer_normalization(total, scale, shift, epsilon=epsilon, outputs=3), total


@operator("com.microsoft.SkipSimplifiedLayerNormalization", lacks=lambda node: {"statistics": any(node.outputs[1:3])})
def skip_rms_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    total = plus(x, bias, skip)
    return rms_normalization(total, scale, epsilon=epsilon), None, None, total


@operator("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, ...]:
    total = take(words, ids, 0) + take(
        positions, iota(ids.graph, ids.shape[1]) if position_ids is None else position_ids, 0
    )
    total = total if segments is None or segment_ids is None else total + take(segments, segment_ids, 0)
    lengths = broadcast_to(ids.graph.constant(0), ids.shape[:1]) if mask is None else reductions.sum(mask == 1, 1)
    return layer_normalization(total, scale, shift, epsilon=epsilon)[0], lengths.astype(INT32), total
