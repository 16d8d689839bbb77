"""Fused functions that the exporter does not take, spelled in those that it does.

It expects to trace `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` itself, which turns their fast paths off.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, relu, scaled_dot_product_attention

_KEY_PADDING = 1  # the type of a mask of shape (batch, keys); the others broadcast as they are


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    projections = map(linear, (query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, width // heads)).transpose(1, 2) for x in projections)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _KEY_PADDING else mask).bool(), -torch.inf)
    weights = scores.softmax(-1)
    y = linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if average_weights else weights) if need_weights else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    in_weight, in_bias, out_weight, out_bias = rest[:4]
    projections = in_weight, in_bias, out_weight, out_bias
    uses_gelu, norms_first, epsilon = rest[4:7]
    first_norm, second_norm, first_layer, second_layer = (rest[start : start + 2] for start in (7, 9, 11, 13))
    mask, mask_type = rest[15:]

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return linear((gelu if uses_gelu else relu)(linear(x, *first_layer)), *second_layer)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norms_first:
            x = x + block(layer_norm(x, (width,), *norm, epsilon))
        else:
            x = layer_norm(x + block(x), (width,), *norm, epsilon)
    return x


def _attention_of_four_axes(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Tensor:
    missing = 4 - query.ndim
    if missing <= 0:
        return scaled_dot_product_attention(query, key, value, *rest, **options)
    operands = (x[(None,) * missing] for x in (query, key, value))
    return scaled_dot_product_attention(*operands, *rest, **options)[(0,) * missing]


SPELLED_OUT: dict[object, Callable[..., Any]] = {
    scaled_dot_product_attention: _attention_of_four_axes,
    torch._native_multi_head_attention: _multi_head_attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}
