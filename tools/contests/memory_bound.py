"""The primitives that do little arithmetic on each element."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional as F

from graphexec import primitives as px
from tools.contests import Case, Contest, Shape, contest, normal


def scaled_sum(count: int, shape: Shape) -> Contest:
    def theirs(first: torch.Tensor, second: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        total = torch.add(first, second, alpha=2)
        for factor, term in enumerate(rest, 3):
            total.add_(term, alpha=factor)
        return total

    return contest(lambda *srcs: px.sum(srcs, range(1, count + 1)), [theirs], *(normal(*shape) for _ in range(count)))


def chain(shape: Shape) -> Contest:
    def create(x: px.Desc, y: px.Desc, z: px.Desc) -> px.Primitive:
        post_ops = [px.Binary("add", z), px.Eltwise("relu"), px.Binary("mul", 0.5), px.Eltwise("tanh")]
        return px.binary("mul", x, y, post_ops=post_ops)

    return contest(
        create, [lambda x, y, z: (x * y).add_(z).relu_().mul_(0.5).tanh_()], *(normal(*shape) for _ in "xyz")
    )


def layer_norm_backward(x: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> Contest:
    """PyTorch keeps each row's statistics from the forward pass."""
    _, *kept = torch.ops.aten.native_layer_norm(x, gain.shape, gain, shift, 1e-5)

    def theirs(x: Any, g: Any) -> Any:
        return torch.ops.aten.native_layer_norm_backward(g, x, gain.shape, *kept, gain, shift, [True, False, False])

    return contest(lambda x, g: px.layer_norm(x, gain, shift).backward(), [theirs], x, normal(*x.shape))


def on_images(shape: Shape) -> Iterator[Case]:
    """The primitives with no weights to pack, on channels-last images and on rows of as many elements."""
    image, rows = lambda: normal(*shape, channels_last=True), lambda: normal(math.prod(shape) // shape[1], shape[1])
    channels, (mean, gain, shift) = shape[1], normal(3, shape[1])
    variance, doubled, slopes = gain * gain + 1, [2 * n for n in shape[2:]], gain.reshape(-1, 1, 1)
    pool, P, aten = {"kernel": 3, "stride": 2, "padding": 1}, functools.partial, torch.ops.aten
    activations = {"relu": F.relu, "tanh": torch.tanh, "logistic": torch.sigmoid, "exp": torch.exp, "elu": F.elu}
    activations |= {
        "gelu_erf": F.gelu,
        "swish": F.silu,
        "mish": F.mish,
        "hardswish": F.hardswish,
        "soft_relu": F.softplus,
    }
    table: dict[str, tuple[Any, ...]] = {
        **{f"eltwise {name}": (P(px.eltwise, name), theirs, rows) for name, theirs in activations.items()},
        "eltwise gelu_erf backward": (
            lambda x, g: px.eltwise_backward("gelu_erf", x),
            lambda x, g: aten.gelu_backward(g, x),
            rows,
            rows,
        ),
        "binary add": (P(px.binary, "add"), torch.add, rows, rows),
        "binary mul, broadcast": (P(px.binary, "mul"), torch.mul, image, lambda: slopes),
        "prelu": (lambda x: px.prelu(x, slopes), lambda x: F.prelu(x, gain), image),
        "reorder to nchw": (lambda x: px.reorder(x, px.Desc(x.shape)), torch.Tensor.contiguous, image),
        "reorder to float16": (lambda x: px.reorder(x, "float16"), torch.Tensor.half, rows),
        "softmax": (px.softmax, lambda x: x.softmax(-1), rows),
        "softmax backward": (
            lambda y, g: px.softmax_backward(y),
            lambda y, g: aten._softmax_backward_data(g, y, -1, y.dtype),
            rows,
            rows,
        ),
        "reorder to uint8": (
            lambda x: px.reorder(x, "uint8", scales={"dst": 0.125}),
            lambda x: aten.quantize_per_tensor(x, 0.125, 0, torch.quint8),
            rows,
        ),
        "layer_norm": (
            lambda x: px.layer_norm(x, gain, shift),
            lambda x: F.layer_norm(x, [channels], gain, shift),
            rows,
        ),
        "rms_norm": (lambda x: px.rms_norm(x, gain), lambda x: F.rms_norm(x, [channels], gain, 1e-5), rows),
        "batch_norm": (
            lambda x: px.batch_norm(x, gain, shift, mean, variance),
            lambda x: F.batch_norm(x, mean, variance, gain, shift),
            image,
        ),
        "batch_norm, training": (
            lambda x: px.batch_norm(x, gain, shift),
            lambda x: F.batch_norm(x, None, None, gain, shift, True),
            image,
        ),
        "group_norm": (
            lambda x: px.group_norm(x, gain, shift, groups=4),
            lambda x: F.group_norm(x, 4, gain, shift),
            image,
        ),
        "lrn": (P(px.lrn, size=5), P(F.local_response_norm, size=5), image),
        "pooling max": (P(px.pooling, "max", **pool), lambda x: F.max_pool2d(x, 3, 2, 1), image),
        "pooling avg": (P(px.pooling, "avg_include_padding", **pool), lambda x: F.avg_pool2d(x, 3, 2, 1), image),
        "reduction sum of rows": (P(px.reduction, "sum", axes=1), lambda x: x.sum(1, keepdim=True), rows),
        "reduction mean of pixels": (
            P(px.reduction, "mean", axes=(2, 3)),
            lambda x: x.mean((2, 3), keepdim=True),
            image,
        ),
        "resampling nearest": (P(px.resampling, "nearest", size=doubled), P(F.interpolate, size=doubled), image),
        "resampling linear": (
            P(px.resampling, "linear", size=doubled),
            P(F.interpolate, size=doubled, mode="bilinear"),
            image,
        ),
        "shuffle": (P(px.shuffle, groups=4), P(F.channel_shuffle, groups=4), image),
        "concat": (lambda *srcs: px.concat(srcs), lambda *xs: torch.cat(xs, 1), image, image),
    }
    for name, (create, theirs, *makers) in table.items():
        yield (
            f"{name} {shape}",
            lambda create=create, theirs=theirs, makers=makers: contest(create, [theirs], *(make() for make in makers)),
        )
    yield f"layer_norm backward {shape}", lambda: layer_norm_backward(rows(), gain, shift)
    yield f"sum of 8 {shape}", P(scaled_sum, 8, shape)
    yield f"chain of 5 {shape}", P(chain, shape)


def cases() -> Iterator[Case]:
    P = functools.partial
    for shape in [(1, 16, 4, 4), (8, 256, 28, 28)]:
        yield from on_images(shape)
    yield "sum of 8, larger than the caches", P(scaled_sum, 8, (32, 256, 56, 56))
