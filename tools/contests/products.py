"""Convolutions, matrix products and recurrences, and lists of benchdnn problems."""

import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import torch
from torch.nn import functional as F

from graphexec import primitives as px
from tools.contests import Case, Contest, Run, Shape, backward, contest, normal


def convolution(src: Shape, wei: Shape, groups: int, stride: Shape, dilation: Shape, padding: Shape) -> Contest:
    x, w, b = normal(*src, channels_last=True), normal(*wei), normal(wei[0])
    theirs = [lambda x: getattr(F, f"conv{len(stride)}d")(x, w, b, stride, padding, dilation, groups).relu_()]
    if len(stride) > 1:
        options = padding, stride, dilation, groups
        packed = torch.ops.mkldnn._reorder_convolution_weight(w, *options, src)
        theirs.append(lambda x: torch.ops.mkldnn._convolution_pointwise(x, packed, b, *options, "relu", [], ""))
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return contest(lambda x: px.convolution(x, w, b, **geometry, post_ops=[px.Eltwise("relu")]), theirs, x)


def convolution_in_layout(layout: str, src: Shape, filters: int, taps: int, stride: int, groups: int) -> Contest:
    """Blocked images are timed against PyTorch's channels-last ones."""
    x, w = normal(*src), normal(filters, src[1] // groups, taps, taps)
    described = px.Desc(tuple(src), "float32", layout)
    ours = px.convolution(described, w, stride=stride, padding=taps // 2, groups=groups)
    image = x if layout == "nchw" else x.to(memory_format=torch.channels_last)
    theirs = functools.partial(F.conv2d, image, w, None, stride, taps // 2, 1, groups)
    return Contest(functools.partial(ours, px.reorder(px.Desc.of(x), described)(x)), [theirs])


def inner_product(rows: int, depth: int, outputs: int) -> Contest:
    w, b = normal(outputs, depth), normal(outputs)
    packed = torch.ops.mkldnn._reorder_linear_weight(w, rows)
    theirs = [
        lambda x: F.gelu(F.linear(x, w, b)),
        lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, b, "gelu", [], "none"),
    ]
    return contest(lambda x: px.inner_product(x, w, b, post_ops=[px.Eltwise("gelu_erf")]), theirs, normal(rows, depth))


def integer_inner_product(rows: int, depth: int, outputs: int) -> Contest:
    x, w = (
        torch.randint(128, (rows, depth), dtype=torch.uint8),
        torch.randint(-64, 64, (outputs, depth), dtype=torch.int8),
    )
    scales, zeros, b = normal(outputs).abs(), torch.zeros(outputs, dtype=torch.int64), normal(outputs)
    packed = torch.ops.onednn.qlinear_prepack(w, [rows, depth])

    def theirs(x: torch.Tensor) -> Any:
        return torch.ops.onednn.qlinear_pointwise(
            x, 0.5, 3, packed, scales, zeros, b, 1.0, 0, torch.float32, "relu", [], ""
        )

    options = {"scales": {"src": 0.5, "weights": scales}, "zero_points": {"src": 3}, "post_ops": [px.Eltwise("relu")]}
    return contest(lambda x: px.inner_product(x, w, b, "float32", **options), [theirs], x)


def bfloat16_inner_product(rows: int, depth: int, outputs: int) -> Contest:
    """On small whole numbers, so that both sides round the same sums."""
    x, w = (torch.randint(-4, 5, shape).bfloat16() for shape in [(rows, depth), (outputs, depth)])
    ours, weights = (tensor.float().numpy().astype(ml_dtypes.bfloat16) for tensor in (x, w))
    theirs: Run = functools.partial(F.linear, x, w)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        packed = torch.ops.mkldnn._reorder_linear_weight(w, rows)
        theirs = functools.partial(torch.ops.mkldnn._linear_pointwise, x, packed, None, "none", [], "")
    return Contest(functools.partial(px.inner_product(px.Desc.of(ours), weights), ours), [theirs])


def matmul(a: Shape, b: Shape) -> Contest:
    return contest(px.matmul, [torch.matmul], normal(*a), normal(*b))


def integer_matmul(rows: int, depth: int, columns: int) -> Contest:
    x, w = (torch.randint(-64, 64, shape, dtype=torch.int8) for shape in [(rows, depth), (depth, columns)])
    return contest(functools.partial(px.matmul, dst="int32"), [torch._int_mm], x, w)


def in_onnx_order(cell: str, parameter: torch.Tensor, units: int) -> Any:
    order = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}[cell]
    return parameter.reshape(-1, units, *parameter.shape[1:])[order].flatten(0, 1)[None]


def recurrent(cell: str, steps: int, batch: int, units: int) -> Contest:
    layer = getattr(torch.nn, cell.upper())(units, units).requires_grad_(False)
    w, r, *biases = (in_onnx_order(cell, parameter, units) for parameter in layer.parameters())
    options = {"bias": torch.cat(biases, 1), "linear_before_reset": cell == "gru"}
    return contest(lambda x: px.rnn(cell, x, w, r, **options), [layer], normal(steps, batch, units))


def recurrent_backward(
    cell: str, steps: int, batch: int, units: int, keeps: bool = False, workspace: bool = False
) -> Contest:
    """Without a `workspace`, the primitive runs the forward pass again. So does PyTorch, unless it `keeps`."""
    layer, x, upstream = getattr(torch.nn, cell.upper())(units, units, bias=False), *normal(2, steps, batch, units)
    weights = [in_onnx_order(cell, parameter.detach(), units) for parameter in layer.parameters()]
    forward = px.rnn(cell, *map(px.Desc.of, (x, *weights)), linear_before_reset=cell == "gru", workspace=workspace)
    given = dict(zip([*forward.inputs, "diff_dst"], (each.numpy() for each in (x, *weights, upstream)), strict=True))
    given |= zip(forward.outputs, forward(x, *weights), strict=True)
    primitive = forward.backward(*forward.inputs)
    ours = functools.partial(primitive, *(given[name] for name in primitive.inputs))
    sources = [x.requires_grad_(), *layer.parameters()]
    if keeps:
        return Contest(
            ours, [functools.partial(torch.autograd.grad, layer(x)[0], sources, upstream, retain_graph=True)]
        )
    return Contest(ours, [lambda: torch.autograd.grad(layer(x)[0], sources, upstream)])


def on_filters(shape: Shape, taps: int = 3, stride: int = 1, groups: int = 1, planar: bool = False) -> Iterator[Case]:
    """Convolution backwards, with as many filters as channels."""
    x, w = (normal(*each, channels_last=not planar) for each in (shape, (shape[1], shape[1] // groups, taps, taps)))
    create = functools.partial(px.convolution, stride=stride, padding=taps // 2, groups=groups)
    geometry = [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups
    for place, name in enumerate(["src", "weights"]):

        def theirs(g: Any, x: Any, w: Any, place: int = place) -> Any:
            return torch.ops.aten.convolution_backward(g, x, w, None, *geometry, [place == 0, place == 1, False])[place]

        label = f"convolution backward, {name} {shape} k{taps} s{stride} g{groups}{' nchw' * planar}"
        yield label, functools.partial(backward, create, name, theirs, x, w)


def deconvolution(shape: Shape) -> Contest:
    x, w = normal(*shape, channels_last=True), normal(shape[1], shape[1], 3, 3, channels_last=True)
    theirs = [lambda x: F.conv_transpose2d(x, w, None, 2, 1)]
    return contest(lambda x: px.deconvolution(x, w, stride=2, padding=1), theirs, x)


def cases() -> Iterator[Case]:
    P = functools.partial
    for shape in [(1, 16, 8, 8), (8, 64, 28, 28)]:
        yield from on_filters(shape)
        yield f"convolution {shape}", P(convolution, shape, (shape[1], shape[1], 3, 3), 1, [1, 1], [1, 1], [1, 1])
        yield f"deconvolution {shape}", P(deconvolution, shape)
    for taps, stride, groups in [(1, 1, 1), (5, 1, 1), (3, 2, 1), (3, 1, 32), (3, 2, 128)]:
        yield from on_filters((4, 128, 28, 28), taps, stride, groups)
    for taps, groups in [(1, 1), (3, 128)]:
        yield from on_filters((4, 128, 28, 28), taps, 1, groups, planar=True)
        for layout in ("nchw", "nChw16c"):
            name = f"convolution {layout} k{taps} g{groups}"
            yield name, P(convolution_in_layout, layout, (4, 128, 28, 28), 128, taps, 1, groups)
    yield "convolution nchw of 3 channels", P(convolution_in_layout, "nchw", (1, 3, 224, 224), 32, 3, 2, 1)
    yield "matmul int8 of one row", P(integer_matmul, 1, 2048, 2048)
    yield "convolution in groups of 4", P(convolution, (4, 128, 28, 28), (128, 4, 3, 3), 32, [1, 1], [1, 1], [1, 1])
    yield "convolution 5x5", P(convolution, (4, 32, 28, 28), (64, 32, 5, 5), 1, [1, 1], [1, 1], [2, 2])
    yield "matmul of one row", P(matmul, (1, 2048), (2048, 2048))
    yield "matmul of one column", P(matmul, (2048, 2048), (2048, 1))
    yield "convolution of 3 channels", P(convolution, (1, 3, 224, 224), (32, 3, 3, 3), 1, [2, 2], [1, 1], [1, 1])
    for m, k, n in [(1, 32, 32), (128, 768, 3072)]:
        yield f"inner_product {m, k, n}", P(inner_product, m, k, n)
        yield f"inner_product int8 {m, k, n}", P(integer_inner_product, m, k, n)
        yield f"inner_product bfloat16 {m, k, n}", P(bfloat16_inner_product, m, k, n)
        yield f"matmul {m, k, n}", P(matmul, (m, k), (k, n))
    for cell in ("rnn", "gru", "lstm"):
        for sizes in [(4, 1, 16), (50, 16, 256)]:
            yield f"recurrent {cell} {sizes}", P(recurrent, cell, *sizes)
        yield f"recurrent {cell} backward", P(recurrent_backward, cell, 30, 16, 256)


def listed_cases(path: Path, most_images: int) -> Iterator[Case]:
    """Lines of driver, benchdnn descriptor, source and expansion, separated by tabs."""

    def sizes(text: str) -> list[int]:
        return [int(size) for size in text.split("x")]

    for line in path.read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        driver, descriptor, _, expansion = line.split("\t")
        given = {key: sizes(value) for key, value in re.findall(r"(\w+)=([\dx]+)\b(?![.e])", expansion)}
        name = f"{driver} {descriptor.split(chr(34))[1] if chr(34) in descriptor else descriptor}"
        if driver == "conv":
            src = [min(given["src"][0], most_images), *given["src"][1:]]
            geometry = given["groups"][0], given["stride"], given["dilation"], given["pad_begin"]
            yield name, functools.partial(convolution, src, given["wei"], *geometry)
        elif driver == "ip":
            yield name, functools.partial(inner_product, given["src"][0], math.prod(given["src"][1:]), given["wei"][0])
        else:
            yield name, functools.partial(matmul, *map(sizes, re.findall(r"\d+(?:x\d+)+", descriptor)[:2]))
