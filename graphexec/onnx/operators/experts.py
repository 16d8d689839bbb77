"""Mixtures of experts. A token has a row for each expert that it picks, and the rows are sorted by expert."""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import UINT8, widen_float
from graphexec.ir.graph import Value
from graphexec.onnx.file.document import Node
from graphexec.onnx.registry import operator, uses
from graphexec.ops import formulas as f
from graphexec.ops import reductions
from graphexec.ops.functional.arithmetic import clip
from graphexec.ops.functional.arranging import flatten, ravel, split
from graphexec.ops.grouped_matmul import GroupedBlockMatMul, GroupedMatMul
from graphexec.ops.movement import iota, take
from graphexec.ops.norms import softmax
from graphexec.ops.ordering import topk
from graphexec.ops.quantised import BlockMatMul, unpack_bits
from graphexec.ops.scatter import scatter, take_along_axis
from graphexec.ops.views import expand_dims, flip, narrow, reshape

Layer = Callable[[Value, Value], Value]  # from rows, and the expert of each

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "identity": lambda x: x,
    "relu": f.relu,
    "relu2": lambda x: f.relu(x) * f.relu(x),
    "gelu": f.gelu_tanh,
    "silu": f.silu,
}
_GPU_ONLY = uses("use_sparse_mixer", "swiglu_limit_after_activation")
_INTERLEAVED = 1  # of `swiglu_fusion`


class _Activation(NamedTuple):
    """Its fields are the node's attributes."""

    activation_type: str = "relu"
    activation_alpha: float = 1
    activation_beta: float = 0
    swiglu_fusion: int = 0
    swiglu_limit: float | None = None
    swiglu_limit_after_activation: int = 0
    use_sparse_mixer: int = 0

    def __call__(self, gate: Value, up: Value | None) -> Value:
        if self.activation_type not in ("swiglu", "geglu"):
            activated = _ACTIVATIONS[self.activation_type](gate)
            return activated if up is None else activated * up
        if up is None:
            gate, up = (gate[:, ::2], gate[:, 1::2]) if self.swiglu_fusion == _INTERLEAVED else split(gate, 2, 1)
        if self.activation_type == "geglu":
            return f.gelu_tanh(gate) * up
        if (limit := self.swiglu_limit) is not None:
            gate = f.minimum(gate, limit)
            up = clip(up, -limit, limit)
        return gate * f.sigmoid(gate * self.activation_alpha) * (up + self.activation_beta)


def _layer(product: Callable[..., Value], weights: list[Value], bias: Value | None) -> Layer:
    def apply(rows: Value, experts: Value) -> Value:
        y = product(rows, experts, *weights)
        return y if bias is None else y + widen_float(take(bias, experts, 0))

    return apply


def _by_expert(x: Value, choices: Value, layer: Layer) -> Value:
    """For each row of `x` and each of its choices, what that expert's layer gives."""
    pairs = ravel(choices)
    experts, order = topk(pairs, pairs.shape[0], largest=False)
    y = layer(take(x, order // choices.shape[1], 0), experts)
    places = scatter(order, 0, order, iota(x.graph, order.shape[0]))
    return take(y, reshape(places, choices.shape), 0)


def _choices(logits: Value, k: int) -> Value:
    """Of equal logits the last wins, as in ONNX Runtime."""
    return logits.shape[1] - 1 - topk(flip(logits, 1), k)[1]


def _mixture(x: Value, choices: Value, shares: Value, layers: list[Layer], activation: _Activation) -> Value:
    def feed_forward(rows: Value, experts: Value) -> Value:
        gate, down, *up = layers
        return down(activation(gate(rows, experts), up[0](rows, experts) if up else None), experts)

    tokens = widen_float(flatten(x, 0, -2))
    if not size.equal(tokens.shape[0], choices.shape[0]):
        raise ShapeError(f"there are {tokens.shape[0]} tokens, but the router has {choices.shape[0]} rows")
    results = _by_expert(tokens, choices, feed_forward)
    return reshape(reductions.sum(results * expand_dims(shares, 2), 1), x.shape).astype(x.dtype)


def _normalised(shares: Value) -> Value:
    total = reductions.sum(shares, 1, keepdims=True)
    return f.where(total == 0, 0, shares / total)


@operator("com.microsoft.MoE", lacks=_GPU_ONLY)
def mixture_of_experts(
    x: Value, logits: Value, *inputs: Value | None, k: int = 1, normalize_routing_weights: int = 0, **attributes: Any
) -> Value:
    """`inputs` are the weights and the bias of each layer."""
    layers = [
        _layer(GroupedMatMul(), [widen_float(weights)], bias)
        for weights, bias in zip_longest(inputs[::2], inputs[1::2])
        if weights is not None
    ]
    logits = widen_float(logits)
    choices = _choices(logits, k)
    shares = take_along_axis(softmax(logits), choices, 1)
    shares = _normalised(shares) if normalize_routing_weights else shares
    return _mixture(x, choices, shares, layers, _Activation(**attributes))


def _quantised_layer(operands: list[Any], bits: int, accuracy_level: int) -> Layer:
    """Scales are for each column, or for each block of one. Zero points are packed along their last axis."""
    packed, scales, bias, zero_points = operands
    count, columns, depth_bytes = packed.shape
    blocks = size.specialise(scales.shape[2]) if scales.ndim == 3 else 1
    if zero_points is None:
        zeros = packed.graph.constant(2 ** (bits - 1), UINT8)
    else:
        zeros = narrow(unpack_bits(zero_points, bits), -1, 0, blocks if zero_points.ndim == 3 else columns)
        zeros = reshape(zeros, (count, columns, blocks))
    product = BlockMatMul(bits, size.specialise(depth_bytes) * 8 // bits // blocks, accuracy_level)
    weights = [reshape(packed, (count, columns, blocks, -1)), widen_float(reshape(scales, (count, columns, blocks)))]
    return _layer(GroupedBlockMatMul(product), [*weights, zeros], bias)


def _lacks(node: Node) -> dict[str, object]:
    widths = [value for name, value in node.attributes.items() if name.endswith("expert_weight_bits")]
    return {
        **_GPU_ONLY(node),
        "weights that are floats": node.attributes.get("quant_type", "int") != "int",
        "weights of 3 bits": 3 in widths,
        "weights_prepacked": node.attributes.get("weights_prepacked") == 1,
    }


@operator("com.microsoft.QMoE", lacks=_lacks)
def quantised_mixture_of_experts(
    x: Value,
    logits: Value,
    *inputs: Any,
    accuracy_level: int = 0,
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Value:
    """`inputs` are the weights, scales and bias of three layers, then their zero points, then the routing weights."""
    given = [*inputs, *[None] * 13]
    layers = [
        _quantised_layer(
            [*given[3 * index : 3 * index + 3], given[9 + index]], bits or expert_weight_bits, accuracy_level
        )
        for index, bits in enumerate((fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits))
        if given[3 * index] is not None
    ]
    logits = widen_float(logits)
    choices = _choices(logits, k)
    if (routing_weights := given[12]) is None:  # ONNX Runtime's CPU kernel then always normalises
        shares = softmax(take_along_axis(logits, choices, 1))
    else:
        shares = take_along_axis(widen_float(routing_weights), choices, 1)
        shares = _normalised(shares) if normalize_routing_weights else shares
    return _mixture(x, choices, shares, layers, _Activation(**attributes))


@operator("GroupedMatMul")
def grouped_matmul(x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int = 0) -> Value:
    layer = _layer(GroupedMatMul(), [widen_float(weights if transB else weights.mT)], bias)
    return _by_expert(widen_float(x), groups, layer).astype(x.dtype)
