"""Whole training steps."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn import functional as F

import graphexec as gx
from tools.contests import Case, Contest, Run, Shape, normal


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


def cases() -> Iterator[Case]:
    P = functools.partial
    yield "training MLP", P(training_step, mlp, (128, 784), [(512, 784), (256, 512), (10, 256)])
    yield "training CNN", P(training_step, cnn, (64, 1, 28, 28), [(16, 1, 3, 3), (32, 16, 3, 3), (10, 32 * 49)])
