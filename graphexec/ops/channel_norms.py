"""Norms over an image's channels and pixels. Their weights and biases are ordinary post-ops."""

import functools
import operator
from collections.abc import Sequence

from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import TensorType, is_float, is_narrow_float, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim
from graphexec.ops import reductions
from graphexec.ops.formulas import rsqrt, sqrt
from graphexec.ops.movement import pad_axis
from graphexec.ops.norms import LayerNorm
from graphexec.ops.operands import Operand, as_value, axes_of, axis_of
from graphexec.ops.views import View, broadcast_to, expand_dims, moveaxis, narrow, reshape


class GroupMoments(Op):
    """For each image and channel, as `GroupNorm` sees them: its group's mean and variance."""

    groups: Dim

    def infer(self, x: Value) -> tuple[TensorType, ...]:
        return (TensorType(x.dtype, (x.shape[0], *[1] * (x.ndim - 2), x.shape[-1])),) * 2

    def expand(self, x: Value) -> tuple[Value, ...]:
        split = (self.groups, x.shape[-1] // self.groups)
        grouped = reshape(x, (x.shape[0], size.product(x.shape[1:-1]), *split))
        mean = reductions.mean(grouped, (1, 3), keepdims=True)
        variance = reductions.mean((grouped - mean) * (grouped - mean), (1, 3), keepdims=True)
        spread = (broadcast_to(moment, (x.shape[0], 1, *split)) for moment in (mean, variance))
        return tuple(reshape(moment, self.infer(x)[0].shape) for moment in spread)


class JointMoments(Op):
    """For each image and channel: the mean, the variance, and the sums of `upstream` and of that times x - mean."""

    def infer(self, x: Value, upstream: Value) -> tuple[TensorType, ...]:
        return GroupMoments(x.shape[-1]).infer(x) * 2

    def expand(self, x: Value, upstream: Value) -> tuple[Value, ...]:
        mean, variance = x.graph.apply(GroupMoments(x.shape[-1]), [x])
        sums = (
            reductions.sum(terms, range(1, x.ndim - 1), keepdims=True) for terms in (upstream, upstream * (x - mean))
        )
        return mean, variance, *sums


class GroupNorm(Op):
    """Bring each group of channels of each (batch, *space, channels) image to zero mean and unit variance."""

    groups: Dim
    epsilon: float
    takes_post_ops = True

    def infer(self, x: Value) -> TensorType:
        if not is_float(x.dtype):
            raise DTypeError(f"group_norm: expected floats, got {x.dtype}")
        if x.ndim < 2 or size.less(self.groups, 1) or not size.equal(x.shape[-1] % self.groups, 0):
            raise ShapeError(f"group_norm: cannot split {x.shape[-1]} channels into {self.groups} groups")
        return x.type

    def expand(self, x: Value) -> Value:
        planes = moveaxis(x, -1, 1)
        if not (isinstance(planes.op, View) or is_narrow_float(x.dtype)) and self.groups == x.shape[-1]:
            rows = reshape(planes, (*planes.shape[:2], size.product(x.shape[1:-1])))  # which lie as they are
            return moveaxis(reshape(LayerNorm(self.epsilon)(rows), planes.shape), 1, -1)
        wide = widen_float(x)
        mean, variance = x.graph.apply(GroupMoments(self.groups), [wide])
        return ((wide - mean) * rsqrt(variance + self.epsilon)).astype(x.dtype)


def group_moments(x: Value, groups: Dim) -> list[Value]:
    """The mean and variance of each group of (batch, channels, *space), of shape (batch, channels, 1, ...)."""
    GroupNorm(groups, 0).infer(pixels := moveaxis(x, 1, -1))
    shape = (*x.shape[:2], *[1] * (x.ndim - 2))
    return [reshape(moment, shape) for moment in x.graph.apply(GroupMoments(groups), [pixels])]


def batch_moments(x: Value) -> tuple[Value, Value]:
    """The mean and variance of each channel of (batch, channels, *space), of shape (1, channels, 1, ...)."""
    means, variances = group_moments(x if x.ndim > 2 else expand_dims(x.T, 0), x.shape[1])
    mean = reductions.mean(means, 0, keepdims=True)
    variance = reductions.mean(variances + (means - mean) * (means - mean), 0, keepdims=True)
    shape = (1, x.shape[1], *[1] * (x.ndim - 2))
    return reshape(mean, shape), reshape(variance, shape)


def group_norm(
    x: Value, num_groups: Dim, weight: Operand = None, bias: Operand = None, eps: float = 1e-5, axis: int = 1
) -> Value:
    """`axis` holds the channels; `weight` and `bias` have an element for each."""
    result = GroupNorm(num_groups, float(eps))(moveaxis(x, axis, -1))
    result = result if weight is None else result * as_value(x.graph, weight, x.dtype)
    result = result if bias is None else result + as_value(x.graph, bias, x.dtype)
    return moveaxis(result, -1, axis)


def instance_norm(x: Value, weight: Operand = None, bias: Operand = None, eps: float = 1e-5, axis: int = 1) -> Value:
    return group_norm(x, x.shape[axis_of(axis, x.ndim)], weight, bias, eps, axis)


def local_response_norm(
    x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, axes: int | Sequence[int] = 1
) -> Value:
    """x / (k + alpha * the mean square of a window) ** beta. The window spans `size` on each of `axes`.

    A window of even size reaches further forwards than back, as in ONNX.
    """
    if size < 1:
        raise ArgumentError(f"local_response_norm: size must be positive, got {size}")
    chosen = axes_of(axes, x.ndim)
    total = x
    for axis in chosen:
        length = x.shape[axis]
        back, on = (min(reach, length) if isinstance(length, int) else reach for reach in ((size - 1) // 2, size // 2))
        padded = pad_axis(total, axis, back, on)
        terms = [narrow(padded, axis, start, length) for start in range(back + 1 + on)]
        total = functools.reduce(operator.add, [term * term for term in terms] if axis == chosen[0] else terms)
    base = k + alpha / size ** len(chosen) * total
    return x * rsqrt(base * sqrt(base)) if beta == 0.75 else x * base**-beta  # the usual beta needs no power
