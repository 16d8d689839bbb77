"""Layouts, dtypes and shapes that the kernels do not take as they lie."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional as F

from graphexec import primitives as px
from tools.contests import Case, Contest, Shape, contest, normal
from tools.contests.memory_bound import gradients
from tools.contests.products import convolution_in_layout, matmul, on_filters, recurrent_backward

P = functools.partial


def convolution_with_run_time_weights(shape: Shape, groups: int) -> Contest:
    x, w = (normal(*each, channels_last=True) for each in (shape, (shape[1], shape[1] // groups, 3, 3)))
    return contest(P(px.convolution, padding=1, groups=groups), [P(F.conv2d, padding=1, groups=groups)], x, w)


def convolutions() -> Iterator[Case]:
    for channels, filters, taps, groups in [
        (3, 32, 3, 1),
        (17, 17, 1, 1),
        (24, 24, 1, 1),
        (32, 8, 1, 1),
        (24, 144, 1, 1),
        (144, 24, 1, 1),
        (40, 40, 3, 1),
        (8, 8, 3, 8),
        (24, 24, 3, 24),
        (72, 72, 5, 72),
        (72, 72, 3, 72),
        (128, 128, 3, 8),
    ]:
        name = f"convolution nChw16c {channels} to {filters} k{taps} g{groups}"
        yield name, P(convolution_in_layout, "nChw16c", (4, channels, 56, 56), filters, taps, 1, groups)
    yield from on_filters((4, 128, 28, 28), 3, 1, 8)
    yield "convolution in groups of 16, run-time weights", P(convolution_with_run_time_weights, (1, 512, 14, 14), 32)
    for shape in [(4, 128, 28, 28), (4, 32, 112, 112)]:
        yield from on_filters(shape, 3, 2, shape[1], planar=True)


def on_halves(create: Callable[..., px.Primitive], theirs: Callable[..., Any], dtype: torch.dtype) -> Contest:
    """On small whole numbers, so that both sides round the same sums."""
    return contest(create, [theirs], normal(8, 64, 56, 56, channels_last=True).mul(4).round().to(dtype))


def halves() -> Iterator[Case]:
    table = {
        "pooling max": (P(px.pooling, "max", kernel=3, stride=2, padding=1), lambda x: F.max_pool2d(x, 3, 2, 1)),
        "pooling max, 2x2": (P(px.pooling, "max", kernel=2), lambda x: F.max_pool2d(x, 2)),
        "pooling avg, 2x2": (P(px.pooling, "avg_include_padding", kernel=2), lambda x: F.avg_pool2d(x, 2)),
        "downsampling linear": (P(px.resampling, "linear", size=28), P(F.interpolate, size=28, mode="bilinear")),
        "downsampling nearest": (P(px.resampling, "nearest", size=28), P(F.interpolate, size=28, mode="nearest-exact")),
    }
    for dtype in (torch.bfloat16, torch.float16):
        for name, entry in table.items():
            yield f"{name}, nhwc, {str(dtype).removeprefix('torch.')}", P(on_halves, *entry, dtype)


def softmax(shape: Shape, axis: int, log: bool) -> Contest:
    theirs = P(F.log_softmax if log else F.softmax, dim=axis)
    return contest(P(px.softmax, axis=axis, log=log), [theirs], normal(*shape))


def eltwise_backward(algorithm: str, theirs: Callable[..., Any], use_dst: bool = False) -> Contest:
    """In bfloat16, from src unless `use_dst`. PyTorch keeps its result. At 0, both sides' slopes are exact."""
    x, upstream = torch.zeros(6272, 256).bfloat16(), normal(6272, 256).bfloat16()
    kept = (torch.tanh if algorithm == "tanh" else torch.sigmoid)(x)
    create = P(px.eltwise_backward, algorithm, use_dst=use_dst)
    return contest(lambda x, g: create(x), [lambda x, g: theirs(g, kept)], kept if use_dst else x, upstream)


def recomputed() -> Iterator[Case]:
    """Backward forms that compute again what PyTorch keeps from its forward pass."""
    aten = torch.ops.aten
    for algorithm, theirs in [("tanh", aten.tanh_backward), ("logistic", aten.sigmoid_backward)]:
        yield f"eltwise {algorithm} backward, bfloat16", P(eltwise_backward, algorithm, theirs)
        yield f"eltwise {algorithm} backward from dst, bfloat16", P(eltwise_backward, algorithm, theirs, use_dst=True)
    for layout in ("nchw", "nhwc"):
        x = normal(8, 64, 56, 56, channels_last=layout == "nhwc")
        pools = P(px.pooling, "max", kernel=2), P(F.max_pool2d, kernel_size=2)
        yield f"pooling max backward, 2x2, {layout}", P(gradients, *pools, x)
    yield "recurrent lstm backward, from PyTorch's workspace", P(recurrent_backward, "lstm", 30, 16, 256, keeps=True)
    yield "recurrent lstm backward, both with a workspace", P(recurrent_backward, "lstm", 30, 16, 256, True, True)


def cases() -> Iterator[Case]:
    yield from convolutions()
    yield from halves()
    yield from recomputed()
    yield "log softmax of columns (1000, 1024)", P(softmax, (1000, 1024), 0, True)
    yield "log softmax of channels (8, 21, 64, 64)", P(softmax, (8, 21, 64, 64), 1, True)
    yield "softmax of channels (8, 3, 224, 224)", P(softmax, (8, 3, 224, 224), 1, False)
    yield "softmax of rows (400000, 3)", P(softmax, (400_000, 3), 1, False)
    for count, size in [(10_000, 3), (4096, 4), (4096, 8), (1024, 16)]:
        yield f"matmul of {count} matrices of {size} x {size}", P(matmul, (count, size, size), (count, size, size))
