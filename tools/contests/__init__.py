"""The cases of the primitives' benchmark. Each is one computation, spelt for graphexec and for PyTorch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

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
    arrays = [np.asarray(px.Memory.wrap(tensor)) for tensor in tensors]
    primitive = create(*map(px.Desc.of, arrays))
    return Contest(functools.partial(primitive, *arrays), [functools.partial(each, *tensors) for each in theirs])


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
