"""Times each primitive, and two training steps, beside PyTorch on the CPU.

Where PyTorch has several spellings, such as oneDNN's with packed weights, the fastest counts. Both sides allocate
their results, and the results must agree.
"""

import argparse
import functools
import math
import re
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional as F

import graphexec as gx
from graphexec import primitives as px

Run = Callable[[], Any]
Shape = Sequence[int]


class Contest(NamedTuple):
    ours: Run
    theirs: list[Run]


Case = tuple[str, Callable[[], Contest]]


def normal(*shape: int, channels_last: bool = False) -> torch.Tensor:
    return torch.randn(shape[0], *shape[2:], shape[1]).movedim(-1, 1) if channels_last else torch.randn(shape)


def contest(
    create: Callable[..., px.Primitive], theirs: Sequence[Callable[..., Any]], *tensors: torch.Tensor
) -> Contest:
    """`create` takes the description of each tensor, and each of `theirs` the tensors."""
    arrays = [tensor.numpy() for tensor in tensors]
    primitive = create(*map(px.Desc.of, arrays))
    return Contest(functools.partial(primitive, *arrays), [functools.partial(each, *tensors) for each in theirs])


def convolution(src: Shape, wei: Shape, groups: int, stride: Shape, dilation: Shape, padding: Shape) -> Contest:
    x, w, b = normal(*src, channels_last=True), normal(*wei), normal(wei[0])
    theirs = [lambda x: getattr(F, f"conv{len(stride)}d")(x, w, b, stride, padding, dilation, groups).relu_()]
    if len(stride) > 1:
        options = padding, stride, dilation, groups
        packed = torch.ops.mkldnn._reorder_convolution_weight(w, *options, src)
        theirs.append(lambda x: torch.ops.mkldnn._convolution_pointwise(x, packed, b, *options, "relu", [], ""))
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return contest(lambda x: px.convolution(x, w, b, **geometry, post_ops=[px.Eltwise("relu")]), theirs, x)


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


def matmul(a: Shape, b: Shape) -> Contest:
    return contest(px.matmul, [torch.matmul], normal(*a), normal(*b))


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


def recurrent(cell: str, steps: int, batch: int, units: int) -> Contest:
    layer, order = (
        getattr(torch.nn, cell.upper())(units, units),
        {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}[cell],
    )
    w, r, *biases = (
        p.unflatten(0, (-1, units))[order].flatten(0, 1)[None] for p in layer.requires_grad_(False).parameters()
    )
    options = {"bias": torch.cat(biases, 1), "linear_before_reset": cell == "gru"}
    return contest(lambda x: px.rnn(cell, x, w, r, **options), [layer], normal(steps, batch, units))


def backward(
    create: Callable[..., px.Primitive], name: str, theirs: Callable[..., Any], *tensors: torch.Tensor
) -> Contest:
    """The gradient of one input. `theirs` takes the result's gradient, then the tensors."""
    forward = create(*(px.Desc.of(tensor) for tensor in tensors))
    arrays = dict(zip(forward.inputs, (tensor.numpy() for tensor in tensors), strict=True))
    arrays["diff_dst"] = forward(**arrays)
    primitive, upstream = forward.backward(name), torch.from_numpy(arrays["diff_dst"])
    ours = functools.partial(primitive, *(arrays[name] for name in primitive.inputs))
    return Contest(ours, [functools.partial(theirs, upstream, *tensors)])


def layer_norm_backward(x: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> Contest:
    """PyTorch keeps each row's statistics from the forward pass."""
    _, *kept = torch.ops.aten.native_layer_norm(x, gain.shape, gain, shift, 1e-5)

    def theirs(x: Any, g: Any) -> Any:
        return torch.ops.aten.native_layer_norm_backward(g, x, gain.shape, *kept, gain, shift, [True, False, False])

    return contest(lambda x, g: px.layer_norm(x, gain, shift).backward(), [theirs], x, normal(*x.shape))


def bfloat16_inner_product(rows: int, depth: int, outputs: int) -> Contest:
    """On small whole numbers, so that both sides round the same sums."""
    x, w = (torch.randint(-4, 5, shape).bfloat16() for shape in [(rows, depth), (outputs, depth)])
    ours, weights = (tensor.float().numpy().astype(ml_dtypes.bfloat16) for tensor in (x, w))
    packed = torch.ops.mkldnn._reorder_linear_weight(w, rows)
    theirs = functools.partial(torch.ops.mkldnn._linear_pointwise, x, packed, None, "none", [], "")
    return Contest(functools.partial(px.inner_product(px.Desc.of(ours), weights), ours), [theirs])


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


def on_filters(shape: Shape) -> Iterator[Case]:
    """Convolution backwards."""
    x, w = normal(*shape, channels_last=True), normal(shape[1], shape[1], 3, 3, channels_last=True)
    create, gradients = functools.partial(px.convolution, padding=1), torch.ops.aten.convolution_backward
    for place, name in enumerate(["src", "weights"]):

        def theirs(g: Any, x: Any, w: Any, place: int = place) -> Any:
            return gradients(g, x, w, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [place == 0, place == 1, False])[
                place
            ]

        yield f"convolution backward, {name} {shape}", functools.partial(backward, create, name, theirs, x, w)
    yield (
        f"deconvolution {shape}",
        lambda: contest(
            lambda x: px.deconvolution(x, w, stride=2, padding=1), [lambda x: F.conv_transpose2d(x, w, None, 2, 1)], x
        ),
    )


def mlp(lib: Any, x: Any, parameters: Sequence[Any]) -> Any:
    w1, b1, w2, b2, w3, b3 = parameters
    return lib.linear(lib.relu(lib.linear(lib.relu(lib.linear(x, w1, b1)), w2, b2)), w3, b3)


def cnn(lib: Any, x: Any, parameters: Sequence[Any]) -> Any:
    w1, b1, w2, b2, w3, b3 = parameters
    x = lib.max_pool2d(lib.relu(lib.conv2d(x, w1, b1, padding=1)), 2)
    x = lib.max_pool2d(lib.relu(lib.conv2d(x, w2, b2, padding=1)), 2)
    return lib.linear(x.reshape(x.shape[0], -1), w3, b3)


def training_step(network: Callable[..., Any], shape: Shape, weights: Sequence[Shape]) -> Contest:
    """The loss, its gradients and a step of gradient descent."""
    x, labels = normal(*shape), torch.randint(10, shape[:1])
    start = [p for w in weights for p in (normal(*w) / math.sqrt(math.prod(w[1:])), torch.zeros(w[0]))]
    arrays = [p.numpy().copy() for p in start]

    @gx.jit
    def step(parameters: list[Any], x: Any, labels: Any) -> Any:
        loss = gx.cross_entropy(network(gx, x, parameters), labels)
        return loss, [p - 1e-3 * g for p, g in zip(parameters, gx.grad(loss, parameters), strict=True)]

    def ours(x: Any = x.numpy(), labels: Any = labels.numpy()) -> Any:  # noqa: B008
        loss, arrays[:] = step(arrays, x, labels)
        return loss

    def theirs(memory_format: torch.memory_format) -> Run:
        images, *parameters = (p.clone(memory_format=memory_format) if p.ndim == 4 else p.clone() for p in (x, *start))
        optimiser = torch.optim.SGD([p.requires_grad_() for p in parameters], 1e-3)

        def run() -> Any:
            optimiser.zero_grad()
            (loss := F.cross_entropy(network(F, images, parameters), labels)).backward()
            optimiser.step()
            return loss.detach()

        return run

    return Contest(ours, [theirs(torch.contiguous_format), theirs(torch.channels_last)][: len(shape) // 2])


def usual_cases() -> Iterator[Case]:
    P = functools.partial
    for shape in [(1, 16, 4, 4), (8, 256, 28, 28)]:
        yield from on_images(shape)
    yield "sum of 8, larger than the caches", P(scaled_sum, 8, (32, 256, 56, 56))
    for shape in [(1, 16, 8, 8), (8, 64, 28, 28)]:
        yield from on_filters(shape)
        yield f"convolution {shape}", P(convolution, shape, (shape[1], shape[1], 3, 3), 1, [1, 1], [1, 1], [1, 1])
    for m, k, n in [(1, 32, 32), (128, 768, 3072)]:
        yield f"inner_product {m, k, n}", P(inner_product, m, k, n)
        yield f"inner_product int8 {m, k, n}", P(integer_inner_product, m, k, n)
        yield f"inner_product bfloat16 {m, k, n}", P(bfloat16_inner_product, m, k, n)
        yield f"matmul {m, k, n}", P(matmul, (m, k), (k, n))
    for cell in ("rnn", "gru", "lstm"):
        for sizes in [(4, 1, 16), (50, 16, 256)]:
            yield f"recurrent {cell} {sizes}", P(recurrent, cell, *sizes)
    yield "training MLP", P(training_step, mlp, (128, 784), [(512, 784), (256, 512), (10, 256)])
    yield "training CNN", P(training_step, cnn, (64, 1, 28, 28), [(16, 1, 3, 3), (32, 16, 3, 3), (10, 32 * 49)])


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


def check(contest: Contest) -> None:
    def first(result: Any) -> Any:
        result = result[0] if isinstance(result, tuple) else result
        if isinstance(result, torch.Tensor):
            result = (result.int_repr() if result.is_quantized else result).float()
        return np.asarray(result, np.float32)

    ours = first(contest.ours())
    for run in contest.theirs:
        theirs = first(run())
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4 * max(abs(theirs).max(), 1))


def best_time(run: Run, seconds: float) -> float:
    """The best of five batches, in microseconds."""
    time.sleep(0.03)  # until the other side's threads have stopped spinning
    count = math.ceil(seconds / 5 / min(timeit.repeat(run, number=1, repeat=3)))
    return min(timeit.repeat(run, number=count, repeat=5)) / count * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=Path, help="a list of benchdnn problems, in place of the usual cases")
    parser.add_argument("--images", type=int, default=1, help="the largest batch of a listed convolution")
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases to run")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long to time each side of each case")
    options = parser.parse_args()
    torch.manual_seed(0)
    ratios = []
    print(f"{'case':<56}{'graphexec':>12}{'PyTorch':>12}   (microseconds, {torch.get_num_threads()} threads)")
    for name, make in listed_cases(options.shapes, options.images) if options.shapes else usual_cases():
        if re.search(options.only, name):
            check(contest := make())
            ours = best_time(contest.ours, options.seconds)
            theirs = min(best_time(run, options.seconds) for run in contest.theirs)
            ratios.append(theirs / ours)
            print(f"{name:<56}{ours:>12.1f}{theirs:>12.1f}{ratios[-1]:>8.2f}x", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
