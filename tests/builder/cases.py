"""Small networks that between them use every differentiable function of the builder."""

import numpy as np

import graphexec as gx
from graphexec.builder.graph import GraphSource
from graphexec.ir.evaluate import evaluate
from graphexec.ir.source import trace

MATRIX, IMAGE = (3, 4), (2, 4, 5, 6)
PICKS = np.array([[0, 0, 3], [2, 1, 2], [-1, 1, 1]])

UNARY = """abs negative exp expm1 erf erfc tanh sin cos sinh cosh arctan arcsinh sigmoid silu mish relu relu6 gelu elu
celu selu softplus softsign logsigmoid leaky_relu hardtanh hardsigmoid hardswish square floor ceil rint trunc sign glu
softmax log_softmax sum mean prod max min var std logsumexp cumsum cumprod sort flip flatten transpose tril triu"""
ON_FRACTIONS = "sqrt rsqrt reciprocal log log1p log2 log10 arcsin arccos arctanh tan"
BINARY = "add subtract multiply divide minimum maximum remainder fmod floor_divide mse_loss"


def on_fractions(function):
    return lambda x: function(0.1 + 0.8 * gx.sigmoid(x))


def both(first, second):
    return first + gx.sum(second)


# Each case is a function and the shapes of its operands. The first operand's first size may vary.
CASES = {
    **{name: (getattr(gx, name), MATRIX) for name in UNARY.split()},
    **{name: (on_fractions(getattr(gx, name)), MATRIX) for name in ON_FRACTIONS.split()},
    **{name: (getattr(gx, name), (2, 3, 1), (4,)) for name in BINARY.split()},
    "arccosh": (lambda x: gx.arccosh(2 + x * x), MATRIX),
    "gelu_tanh": (lambda x: gx.gelu(x, "tanh"), MATRIX),
    "power": (lambda x, y: (1 + x**2) ** y + x**3 + x**0, MATRIX, (4,)),
    "where": (lambda x, y: gx.where(x > y, x * x, y), MATRIX, (4,)),
    "clip": (lambda x, y: gx.clip(x, y, 0.5), MATRIX, (4,)),
    "prelu": (gx.prelu, MATRIX, (4,)),
    "slices": (lambda x: x[::-1, 1, None, 4:0:-3, 1::2], IMAGE),
    "slices of the batch": (lambda x: both(x[1::2], x[-1] * x[:1]), (5, 2)),
    "advanced indices": (lambda x: x[:, [0, 0, 3], :, [1, 1, -1]], IMAGE),
    "take_along_axis": (lambda x, y: x.sum() * gx.take_along_axis(y, PICKS, 1), (2,), MATRIX),
    **{
        f"scatter {how}": (lambda s, x, y, how=how: gx.scatter(x, 1, PICKS, y, how) * s.sum(), (2,), MATRIX, (3, 3))
        for how in ("none", "add", "mul", "max", "min")
    },
    "embedding": (lambda x, table: gx.embedding(gx.argmax(x, 1), table), MATRIX, (4, 2)),
    "topk": (lambda x: gx.topk(x, 2, 1)[0], IMAGE),
    "joins": (lambda x: gx.stack(gx.split(gx.concatenate([x, x * x]), 2, 1)), MATRIX),
    "repeats": (lambda x: gx.roll(gx.tile(gx.repeat(x, 2, 0), (2, 1, 2)), 1, 1), MATRIX),
    "broadcast_to": (lambda x: gx.broadcast_to(x[:, None], (2, x.shape[0], 3, 4)).reshape(-1, 8), MATRIX),
    "pad": (lambda x, fill: gx.pad(x, [(1, 0), (2, 1)], constant_values=fill), MATRIX, ()),
    **{f"pad {mode}": (lambda x, mode=mode: gx.pad(x, 2, mode), MATRIX) for mode in ("edge", "reflect", "wrap")},
    "arange": (lambda x: x * gx.arange(x.shape[0])[:, None] + gx.ones(x.shape) / x.shape[0], MATRIX),
    "matmul": (gx.matmul, (2, 1, 3, 4), (5, 4, 2)),
    "matmul by a vector": (gx.matmul, (2, 3, 4), (4,)),
    "linear": (gx.linear, (2, 3, 4), (5, 4), (5,)),
    "einsum": (lambda x, y: gx.einsum("bii,ij->jb", x, y), (2, 3, 3), MATRIX),
    "conv1d": (lambda x, w: gx.conv1d(x, w, padding="same", dilation=2), (2, 3, 7), (2, 3, 2)),
    "conv2d": (lambda x, w, b: gx.conv2d(x, w, b, 2, (1, 0), groups=2), IMAGE, (6, 2, 3, 2), (6,)),
    "conv3d": (gx.conv3d, (1, 2, 3, 4, 3), (2, 2, 2, 3, 1)),
    "depthwise": (lambda x, w: gx.conv2d(x, w, padding=1, groups=4), IMAGE, (4, 1, 3, 3)),
    "conv_transpose2d": (lambda x, w, b: gx.conv_transpose2d(x, w, b, 2, 1, 1, 2), IMAGE, (4, 1, 3, 2), (2,)),
    "max_pool2d": (lambda x: gx.max_pool2d(x, 2), IMAGE),
    "max_pool2d, overlapping": (lambda x: gx.max_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "max_pool1d along the batch": (lambda x: gx.max_pool1d(x.T, 2, 2, "same"), (5, 2)),
    "avg_pool1d along the batch": (lambda x: gx.avg_pool1d(x.T, 3, 2, "same", count_include_pad=False), (5, 2)),
    "avg_pool2d": (lambda x: gx.avg_pool2d(x, 3, 2, 1), IMAGE),
    "avg_pool2d, rounded up": (lambda x: gx.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "adaptive pools": (lambda x: gx.adaptive_avg_pool2d(x, (2, 4)) + gx.adaptive_max_pool2d(x, 1), IMAGE),
    **{
        mode: (lambda x, mode=mode: gx.interpolate(x, (7, 4), mode=mode), IMAGE)
        for mode in ("nearest", "bilinear", "bicubic")
    },
    "shuffles": (lambda x: gx.pixel_shuffle(gx.channel_shuffle(x, 2), 2), IMAGE),
    "layer_norm": (lambda x, w, b: gx.layer_norm(x, (5, 6), w, b), IMAGE, (5, 6), (5, 6)),
    "rms_norm": (lambda x, w: gx.rms_norm(x, 4, w), MATRIX, (4,)),
    "batch_norm": (lambda x, w, b: gx.batch_norm(x, None, None, w, b, training=True), IMAGE, (4,), (4,)),
    "group_norm": (lambda x, w, b: gx.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
    "instance_norm": (gx.instance_norm, IMAGE),
    "local_response_norm": (lambda x: gx.local_response_norm(x, 3, 0.5), IMAGE),
    "attention": (lambda x: gx.scaled_dot_product_attention(x, x * x, x, is_causal=True), IMAGE),
    "attention, grouped": (
        lambda q, mask: gx.scaled_dot_product_attention(q, q[:, :2], q[:, 2:], mask, enable_gqa=True),
        IMAGE,
        (5, 5),
    ),
    "cross_entropy": (lambda x: gx.cross_entropy(x, gx.argmin(x, 1)) + gx.cross_entropy(x, gx.softmax(x)), MATRIX),
    "rnn": (lambda x, *w: both(*gx.rnn(x.swapaxes(0, 1), *w, nonlinearity="relu")), (2, 3, 4), (2, 4), (2, 2)),
    "gru": (lambda x, *w: both(*gx.gru(x.swapaxes(0, 1), *w, reverse=True)), (2, 3, 4), (6, 4), (6, 2), (6,), (6,)),
    "lstm": (lambda x, *w: both(*gx.lstm(x.swapaxes(0, 1), *w)[1]), (2, 3, 4), (8, 4), (8, 2), (8,)),
}


def differentiated(case, dtype, varying=True):
    """A case's graph, with a random projection of its result and that number's gradients, and feeds for it."""
    (function, *shapes), random, graph = CASES[case], np.random.default_rng(1), gx.Graph()
    feeds = {f"x{place}": random.standard_normal(shape).astype(dtype) for place, shape in enumerate(shapes)}
    declared = [("batch", *shapes[0][1:]) if varying else shapes[0], *shapes[1:]]
    inputs = [graph.input(name, shape, dtype) for name, shape in zip(feeds, declared, strict=True)]
    graph.output("y", y := function(*inputs))
    graph.output("loss", loss := gx.sum(y.flatten() * gx.sin(graph.constant(1, dtype) + gx.arange(y.size))))
    for name, gradient in zip(feeds, gx.grad(loss, inputs), strict=True):
        graph.output(f"d{name}", gradient)
    return graph, feeds


def traced(graph, feeds, outputs=None):
    return trace(GraphSource(graph), [feeds[name].shape for name in graph.inputs], outputs or list(graph.outputs))


def in_numpy(graph, feeds):
    return evaluate(traced(graph, feeds), feeds)
