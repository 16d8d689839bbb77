"""The primitives that do little arithmetic on each element."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional as F

import graphexec as gx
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


def gradients(create: Callable[..., px.Primitive], forward: Callable[..., Any], *tensors: torch.Tensor) -> Contest:
    """Of all the inputs. PyTorch keeps from its forward pass what it needs, such as statistics and winning pixels."""
    primitive, leaves = create(*map(px.Desc.of, tensors)), [tensor.detach().requires_grad_() for tensor in tensors]
    result = forward(*leaves)
    upstream, backward = torch.randn_like(result), primitive.backward(*primitive.inputs)
    given = dict(zip([*primitive.inputs, "diff_dst"], [*tensors, upstream], strict=True))
    ours = functools.partial(backward, *(given[name].numpy() for name in backward.inputs))
    return Contest(ours, [functools.partial(torch.autograd.grad, result, leaves, upstream, retain_graph=True)])


def max_pooling_from_workspace(x: torch.Tensor) -> Contest:
    """Both sides keep the winning pixels from the forward pass."""
    forward = px.pooling("max", px.Desc.of(x), kernel=3, stride=2, padding=1, workspace=True)
    (_, workspace), (g, indices) = forward(x), F.max_pool2d(x, 3, 2, 1, return_indices=True)
    theirs = functools.partial(torch.ops.aten.max_pool2d_with_indices_backward, g, x, 3, 2, 1, 1, False, indices)
    return Contest(functools.partial(forward.backward(), workspace, g.numpy()), [theirs])


def in_both_layouts(shape: Shape) -> Iterator[Case]:
    """Norms, pooling and resampling backwards, and the forward ones whose kernels differ with the layout."""
    P, larger = functools.partial, [3 * n // 2 for n in shape[2:]]
    table: dict[str, tuple[Any, ...]] = {
        "batch_norm, training": (px.batch_norm, lambda x, *affine: F.batch_norm(x, None, None, *affine, True), 2),
        "group_norm": (P(px.group_norm, groups=4), lambda x, *affine: F.group_norm(x, 4, *affine), 2),
        "pooling max": (P(px.pooling, "max", kernel=3, stride=2, padding=1), lambda x: F.max_pool2d(x, 3, 2, 1), 0),
        "pooling avg, 2x2": (P(px.pooling, "avg_include_padding", kernel=2), lambda x: F.avg_pool2d(x, 2), 0),
        "resampling linear": (
            P(px.resampling, "linear", size=larger),
            P(F.interpolate, size=larger, mode="bilinear"),
            0,
        ),
        "softmax of channels": (P(px.softmax, axis=1), lambda x: x.softmax(1), 0),
    }

    def make(create: Any, theirs: Any, vectors: int, layout: str, backwards: bool) -> Contest:
        tensors = [normal(*shape, channels_last=layout == "nhwc"), *normal(vectors, shape[1])]
        return gradients(create, theirs, *tensors) if backwards else contest(create, [theirs], *tensors)

    for name, entry in table.items():
        yield f"{name}, nchw {shape}", P(make, *entry, "nchw", False)
        for layout in ("nchw", "nhwc") if "softmax" not in name else ():
            yield f"{name} backward, {layout} {shape}", P(make, *entry, layout, True)
    for layout in ("nchw", "nhwc"):
        x = normal(*shape, channels_last=layout == "nhwc")
        yield f"pooling max backward, workspace, {layout} {shape}", P(max_pooling_from_workspace, x)


def odd_ones() -> Iterator[Case]:
    """Short rows, odd sizes and 16-bit floats."""
    P = functools.partial

    def case(name: str, create: Any, theirs: Any, *shapes: Shape, dtype: torch.dtype = torch.float32) -> Case:
        return f"{name} {shapes[0]}", lambda: contest(create, [theirs], *(normal(*shape).to(dtype) for shape in shapes))

    def transpose(x: px.Desc) -> px.Primitive:
        return px.reorder(x, px.Desc(x.shape, x.dtype, "ba"))

    yield case("reduction max of rows", P(px.reduction, "max", axes=1), lambda x: x.amax(1, True), (100_000, 10))
    yield case(
        "reduction norm of rows", P(px.reduction, "norm_lp_sum", axes=1), lambda x: x.norm(2, 1, True), (4097, 333)
    )
    yield case("log softmax", P(px.softmax, log=True), lambda x: x.log_softmax(1), (4096, 49))
    yield case("binary add, of a row", P(px.binary, "add"), torch.add, (100_000, 3), (3,))
    yield case("eltwise pow", P(px.eltwise, "pow", beta=-3), lambda x: x**-3, (400_003,))
    yield case("transpose", transpose, lambda x: x.T.contiguous().T, (100_000, 3))
    yield case("top 5", lambda _: gx.jit(P(gx.topk, k=5)), P(torch.topk, k=5), (2048, 1000))
    for dtype in (torch.bfloat16, torch.float16):
        name = str(dtype).removeprefix("torch.")
        yield case(
            f"binary mul, of a column, {name}", P(px.binary, "mul"), torch.mul, (6272, 256), (6272, 1), dtype=dtype
        )
        yield case(f"transpose, {name}", transpose, lambda x: x.T.contiguous().T, (1001, 777), dtype=dtype)
    rows = [(6272, 256), (256,), (256,)]
    yield (
        "layer_norm backward, with weights (6272, 256)",
        lambda: gradients(
            px.layer_norm, lambda x, *affine: F.layer_norm(x, x.shape[1:], *affine), *(normal(*shape) for shape in rows)
        ),
    )


def cases() -> Iterator[Case]:
    P = functools.partial
    for shape in [(1, 16, 4, 4), (8, 256, 28, 28)]:
        yield from on_images(shape)
    yield "sum of 8, larger than the caches", P(scaled_sum, 8, (32, 256, 56, 56))
    yield from in_both_layouts((8, 256, 28, 28))
    yield from odd_ones()
