"""Primitives that scale a tensor by its own statistics. `scale` and `shift` have an element for each channel."""

from collections.abc import Sequence
from typing import Unpack

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ops import channel_norms, norms
from graphexec.ops.formulas import rsqrt
from graphexec.ops.functional.spatial import channels_first, channels_last
from graphexec.ops.nchw_norms import NchwNorm
from graphexec.ops.operands import axis_of
from graphexec.ops.views import broadcast_to, moveaxis, reshape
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
    value = d.optional(name, given)
    expected = tuple(x.shape[axis] for axis in axes)
    if value is None:
        return None
    if not size.same_shape(value.shape, expected):
        raise ShapeError(f'{d.kind}: expected "{name}" of shape {expected}, got {value.shape}')
    return reshape(value, [n if axis in axes else 1 for axis, n in enumerate(x.shape)][min(axes, default=0) :])


def _affine(d: Definition, x: Value, scale: Given, shift: Given, axis: int) -> tuple[Value | None, Value | None]:
    axes = [axis_of(axis, x.ndim)]
    return _along(d, "scale", scale, x, axes), _along(d, "shift", shift, x, axes)


def _scaled(y: Value, gain: Value | None, offset: Value | None) -> Value:
    y = y if gain is None else y * gain
    return y if offset is None else y + offset


def _normalised(norm: NchwNorm, x: Value, moments: Sequence[Value], gain: Value | None, offset: Value | None) -> Value:
    """The statistics have few elements, so the gain meets them first."""
    if gain is not None and offset is not None and x.ndim > 2:
        return norm(x, gain, offset)
    mean, variance = moments
    eps = norm.epsilon
    factor = _scaled(rsqrt(variance + eps), gain, None)
    # In this shape, the offset's gradient shares a sum over the pixels with the mean's.
    return _scaled(x - mean, factor, None if offset is None else broadcast_to(offset, factor.shape))


def _given_statistics(d: Definition, x: Value, mean: Given, variance: Given, axes: list[int]) -> tuple[Value, Value]:
    centre, spread = _along(d, "mean", mean, x, axes), _along(d, "variance", variance, x, axes)
    if centre is None or spread is None:
        raise ArgumentError(f"{d.kind} takes both mean and variance, or neither")
    return centre, spread


def _by_batch(d: Definition, x: Value, eps: float, gain: Value | None, offset: Value | None) -> tuple[Value, ...]:
    """The result, the mean and the variance."""
    if d.order_of(x.ndim)[-1] != 1:
        moments: Sequence[Value] = channel_norms.batch_moments(x)
        return _normalised(NchwNorm(None, eps), x, moments, gain, offset), *moments
    pixels = channels_last(x)
    one_image = channels_first(reshape(pixels, (1, size.product(pixels.shape[:-1]), x.shape[1])))
    moments = channel_norms.group_moments(one_image, x.shape[1])
    affine = (None if vector is None else reshape(vector, (x.shape[1], 1)) for vector in (gain, offset))
    result = _normalised(NchwNorm(x.shape[1], eps), one_image, moments, *affine)
    return channels_first(reshape(channels_last(result), pixels.shape)), *moments


def softmax(
    src: Given, dst: Destination = None, *, axis: int = -1, log: bool = False, **options: Unpack[Options]
) -> Primitive:
    d, x = _begin("softmax", src, dst, options)
    d.store(norms.along(norms.Softmax(log), x, axis))
    return create(d)


def softmax_backward(dst: Given, *, axis: int = -1, log: bool = False, **options: Unpack[Options]) -> Primitive:
    """diff_src from the forward result, dst, and diff_dst. Unlike `softmax(...).backward()`, it recomputes nothing."""
    d = Definition("softmax_backward", options)
    known, upstream = d.tensor("dst", dst), d.tensor("diff_dst", dst)
    d.destination(None, known, name="diff_src")
    d.in_place.add("diff_dst")
    rows = (moveaxis(d.read(tensor), axis, -1) for tensor in (upstream, known))
    d.store(moveaxis(norms.RowGradient(norms.Softmax(log))(*rows), -1, axis))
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
    d = Definition("batch_norm", options)
    is_training = mean is None and variance is None
    source = d.tensor("src", src)
    d.destination(dst, source, pointwise=not is_training)
    d.in_place.add("src")
    x = d.read(source)
    logical = source.logical()
    channels = axis_of(1, len(source.shape))
    gain, offset = _affine(d, logical, scale, shift, channels)
    if is_training:
        result, centre, spread = _by_batch(d, x, eps, gain, offset)
        d.store(result)
        d.also_store("mean", reshape(centre, x.shape[channels]), d.real)
        d.also_store("variance", reshape(spread, x.shape[channels]), d.real)
    else:
        centre, spread = _given_statistics(d, logical, mean, variance, [channels])
        factor = _scaled(rsqrt(spread + eps), gain, None)
        d.store(x * d.laid_out(factor) + d.laid_out(_scaled(centre, -factor, offset)))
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
    affine = _affine(d, x, scale, shift, -1)
    if mean is None and variance is None:
        y = norms.LayerNorm(eps)(x)
    else:
        centre, spread = _given_statistics(d, x, mean, variance, [*range(x.ndim - 1)])
        y = (x - centre) * rsqrt(spread + eps)
    d.store(_scaled(y, *affine), -1)
    return create(d)


def rms_norm(
    src: Given, scale: Given = None, dst: Destination = None, *, eps: float = 1e-5, **options: Unpack[Options]
) -> Primitive:
    d, x = _begin("rms_norm", src, dst, options)
    d.store(_scaled(norms.RMSNorm(eps)(x), *_affine(d, x, scale, None, -1)), -1)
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
    moments = channel_norms.group_moments(x, groups)
    d.store(_normalised(NchwNorm(groups, eps), x, moments, *_affine(d, x, scale, shift, 1)))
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
