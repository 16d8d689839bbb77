"""Primitives that scale a tensor by its own statistics. `scale` and `shift` have an element for each channel."""

from typing import Unpack

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ops import channel_norms, norms, reductions
from graphexec.ops.arithmetic import var
from graphexec.ops.formulas import rsqrt
from graphexec.ops.operands import axis_of
from graphexec.ops.views import reshape
from graphexec.primitives.definition import Definition, Destination, Given, Options
from graphexec.primitives.primitive import Primitive, create


def _begin(kind: str, src: Given, dst: Destination, options: Options) -> tuple[Definition, Value]:
    d = Definition(kind, options)
    source = d.tensor("src", src)
    d.destination(dst, source)
    d.in_place.add("src")
    return d, d.read(source)


def _along(d: Definition, name: str, given: Given, x: Value, axes: list[int]) -> Value | None:
    """A tensor with an element for each position of some `axes` of `x`, shaped to broadcast."""
    value, expected = d.optional(name, given), tuple(x.shape[axis] for axis in axes)
    if value is None:
        return None
    if not size.same_shape(value.shape, expected):
        raise ShapeError(f'{d.kind}: expected "{name}" of shape {expected}, got {value.shape}')
    return reshape(value, [n if axis in axes else 1 for axis, n in enumerate(x.shape)])


def _store_affine(d: Definition, y: Value, scale: Given, shift: Given, axis: int) -> None:
    factor, offset = (_along(d, *named, y, [axis_of(axis, y.ndim)]) for named in [("scale", scale), ("shift", shift)])
    y = y if factor is None else y * factor
    d.store(y if offset is None else y + offset, axis)


def _by_statistics(d: Definition, x: Value, mean: Given, variance: Given, axes: list[int], eps: float) -> Value:
    centre, spread = _along(d, "mean", mean, x, axes), _along(d, "variance", variance, x, axes)
    if centre is None or spread is None:
        raise ArgumentError(f"{d.kind} takes both mean and variance, or neither")
    return (x - centre) * rsqrt(spread + eps)


def softmax(
    src: Given, dst: Destination = None, *, axis: int = -1, log: bool = False, **options: Unpack[Options]
) -> Primitive:
    d, x = _begin("softmax", src, dst, options)
    d.store(norms.along(norms.Softmax(log), x, axis))
    return create(d)


def batch_norm(
    src: Given,
    scale: Given = None,
    shift: Given = None,
    mean: Given = None,
    variance: Given = None,
    dst: Destination = None,
    *,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Primitive:
    """Without `mean` and `variance`, the batch's own are used, and are outputs of those names."""
    d, x = _begin("batch_norm", src, dst, options)
    channels = axis_of(1, x.ndim)
    if mean is not None or variance is not None:
        _store_affine(d, _by_statistics(d, x, mean, variance, [channels], eps), scale, shift, channels)
        return create(d)
    others = [axis for axis in range(x.ndim) if axis != channels]
    centre, spread = reductions.mean(x, others, keepdims=True), var(x, others, keepdims=True)
    _store_affine(d, (x - centre) * rsqrt(spread + eps), scale, shift, channels)
    d.also_store("mean", reshape(centre, x.shape[channels]), d.real)
    d.also_store("variance", reshape(spread, x.shape[channels]), d.real)
    return create(d)


def layer_norm(
    src: Given,
    scale: Given = None,
    shift: Given = None,
    mean: Given = None,
    variance: Given = None,
    dst: Destination = None,
    *,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Primitive:
    """Over the last axis. `mean` and `variance`, if given, have an element for each row."""
    d, x = _begin("layer_norm", src, dst, options)
    own = mean is None and variance is None
    y = norms.LayerNorm(eps)(x) if own else _by_statistics(d, x, mean, variance, [*range(x.ndim - 1)], eps)
    _store_affine(d, y, scale, shift, -1)
    return create(d)


def rms_norm(
    src: Given, scale: Given = None, dst: Destination = None, *, eps: float = 1e-5, **options: Unpack[Options]
) -> Primitive:
    d, x = _begin("rms_norm", src, dst, options)
    _store_affine(d, norms.RMSNorm(eps)(x), scale, None, -1)
    return create(d)


def group_norm(
    src: Given,
    scale: Given = None,
    shift: Given = None,
    dst: Destination = None,
    *,
    groups: int,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Primitive:
    d, x = _begin("group_norm", src, dst, options)
    _store_affine(d, channel_norms.group_norm(x, groups, eps=eps), scale, shift, 1)
    return create(d)


def lrn(
    src: Given,
    dst: Destination = None,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    within_channel: bool = False,
    **options: Unpack[Options],
) -> Primitive:
    """Local response normalisation, across channels or over the neighbouring pixels of each."""
    d, x = _begin("lrn", src, dst, options)
    d.store(channel_norms.local_response_norm(x, size, alpha, beta, k, range(2, x.ndim) if within_channel else 1))
    return create(d)
