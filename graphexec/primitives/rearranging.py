"""Primitives that shrink, enlarge, reorder or join tensors along their axes."""

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from graphexec.errors import ArgumentError
from graphexec.ir.graph import Value
from graphexec.ir.size import less, maximum
from graphexec.ops.backward.pool import MaxPoolIndices
from graphexec.ops.functional import spatial, upsampling
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.functional.spatial import Padding, PerAxis
from graphexec.ops.movement import Concat, concatenate
from graphexec.ops.operands import Axes, axis_of
from graphexec.ops.resample import counting, pick
from graphexec.ops.scatter import TakeAlong
from graphexec.ops.views import reshape, transpose
from graphexec.ops.windows import Window
from graphexec.primitives.algorithms import REDUCTIONS, look_up
from graphexec.primitives.definition import WORKSPACE, Definition, Destination, Given, Options, Tensor
from graphexec.primitives.layouts import Layout
from graphexec.primitives.memory import Desc
from graphexec.primitives.primitive import Primitive, create

_FEWEST_TO_TRANSPOSE = 64  # elements; fewer are picked one by one before a transpose has started


def _on_planes(
    kind: str, src: Given, dst: Destination, options: Options, function: Callable[[Value], Value], selects: bool
) -> Primitive:
    """`function` treats each channel alike. If it only `selects` among elements, it takes any dtype as it is."""
    d = Definition(kind, options)
    source = d.tensor("src", src, best=Layout.channels_last)
    d.destination(dst, source)
    order, blocks = source.layout
    if order == tuple(range(len(order))) and [axis for axis, _ in blocks] == [1] and d.shares_layout(source):
        # Each block of channels is an NHWC image.
        blocked = source.storage if selects else source.storage.astype(d.real)
        result = spatial.channels_last(function(spatial.channels_first(flatten(blocked, 0, 1))))
        shape = source.shape[:2] + result.shape[1:-1]
        d.store_laid_out(reshape(result, (*blocked.shape[:2], *result.shape[1:])), shape)
    else:
        d.store(function(d.exact_or_real(source) if selects else d.read(source)))
    return create(d)


def _declared_shape(dst: Destination) -> tuple[int | str, ...] | None:
    return dst.shape if isinstance(dst, Desc) else dst if isinstance(dst, tuple) else None


def _store_winners(d: Definition, x: Value, window: Window) -> None:
    """The result is taken from the pixels that the workspace names, so its gradient needs nothing else."""
    for slide, length in zip(window, x.shape[2:], strict=True):
        if not less(maximum(slide.before, slide.after), slide.extent) or less(length, slide.dilation):
            raise ArgumentError("pooling: a workspace needs every window to hold a pixel")
    winners = spatial.channels_first(MaxPoolIndices(window)(spatial.channels_last(x)))
    if d.order_of(x.ndim)[-1] == 1:
        pixels, numbers = (flatten(spatial.channels_last(y), 1, -2) for y in (x, winners))
        result = spatial.channels_first(reshape(TakeAlong(1)(pixels, numbers), spatial.channels_last(winners).shape))
    else:
        pixels, numbers = (flatten(y, 2, -1) for y in (x, winners))
        result = reshape(TakeAlong(2)(pixels, numbers), winners.shape)
    d.store(result)
    d.also_store(WORKSPACE, numbers, numbers.dtype)


def pooling(
    algorithm: str,
    src: Given,
    dst: Destination = None,
    *,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    workspace: bool = False,
    **options: Unpack[Options],
) -> Primitive:
    """The stride defaults to the kernel's size. With `workspace`, "max" also gives what its backward form needs."""
    stride = kernel if stride is None else stride
    if workspace:
        if algorithm != "max":
            raise ArgumentError(f'only "max" pooling has a workspace, got {algorithm!r}')
        d = Definition("pooling", options)
        source = d.tensor("src", src, best=Layout.channels_last)
        d.destination(dst, source)
        x = d.exact_or_real(source)
        _store_winners(d, x, spatial.window_of(spatial.space_of(x), kernel, stride, padding, dilation))
        return create(d)
    pools: dict[str, Callable[[Value], Value]] = {
        "max": lambda x: spatial.max_pool(x, kernel, stride, padding, dilation),
        "avg_include_padding": lambda x: spatial.avg_pool(x, kernel, stride, padding, False, True, dilation=dilation),
        "avg_exclude_padding": lambda x: spatial.avg_pool(x, kernel, stride, padding, False, False, dilation=dilation),
    }
    return _on_planes("pooling", src, dst, options, look_up(pools, algorithm), selects=algorithm == "max")


def reduction(
    algorithm: str,
    src: Given,
    dst: Destination = None,
    *,
    axes: Axes = None,
    p: float = 2,
    eps: float = 0,
    **options: Unpack[Options],
) -> Primitive:
    """The reduced axes stay, with size 1. By default they are those of size 1 in `dst`, or else all.

    `p` and `eps` are for the norms.
    """
    reduce = look_up(REDUCTIONS, algorithm)
    d = Definition("reduction", options)
    source = d.tensor("src", src)
    d.destination(dst, source)
    if axes is None and (shape := _declared_shape(dst)) and len(shape) == len(source.shape):
        axes = [axis for axis, length in enumerate(shape) if length == 1]
    needs_all_bits = algorithm in ("max", "min") and source.dtype.itemsize >= 4
    d.store(reduce(d.exact_or_real(source) if needs_all_bits else d.read(source), axes, p, eps))
    return create(d)


def resampling(
    algorithm: str, src: Given, dst: Destination = None, *, size: PerAxis | None = None, **options: Unpack[Options]
) -> Primitive:
    """`size` is that of the result's spatial axes, by default as in `dst`. Pixels lie at the centres of their cells."""
    mode = look_up({"nearest": "nearest-exact", "linear": "linear"}, algorithm)
    if size is None:
        size = [length for length in (_declared_shape(dst) or ())[2:] if isinstance(length, int)]
    if size == []:
        raise ArgumentError("resampling needs a size, or a dst whose spatial axes are fixed")

    def resample(x: Value) -> Value:
        return upsampling.interpolate(x, size, mode=mode)

    return _on_planes("resampling", src, dst, options, resample, selects=algorithm == "nearest")


def shuffle(
    src: Given, dst: Destination = None, *, groups: int, axis: int = 1, **options: Unpack[Options]
) -> Primitive:
    """Deal the positions of `axis` from `groups` equal runs in turn."""
    d = Definition("shuffle", options)
    source = d.tensor("src", src)
    d.destination(dst, source)
    x = d.exact_or_real(source)
    order = d.order_of(len(source.shape))
    x, axis = transpose(x, order), order.index(axis_of(axis, x.ndim))
    dealt = upsampling.channel_shuffle(x, groups, axis)
    length = x.shape[axis]
    if axis == x.ndim - 1 and isinstance(length, int) and length < _FEWEST_TO_TRANSPOSE:
        dealt = pick(x, {axis: upsampling.channel_shuffle(counting(x.graph, length), groups, 0)})
    d.store(transpose(dealt, np.argsort(order).tolist()))
    return create(d)


def _fill_their_blocks(tensors: Sequence[Tensor], axis: int) -> bool:
    return all(tensor.layout.blocks and tensor.shape[axis] % tensor.layout.block_of(axis) == 0 for tensor in tensors)


def concat(srcs: Sequence[Given], dst: Destination = None, *, axis: int = 1, **options: Unpack[Options]) -> Primitive:
    """The arguments are src_0, src_1 and so on."""
    if not srcs:
        raise ArgumentError("concat takes one or more sources")
    d = Definition("concat", options)
    sources = [d.tensor(f"src_{place}", src) for place, src in enumerate(srcs)]
    d.destination(dst, *sources)
    is_alike = d.is_unscaled(*sources) and len({source.dtype for source in sources}) == 1
    parts = [*map(d.exact if is_alike or d.is_plain_integer(*sources) else d.read, sources)]
    # An error here names the shapes that the caller sees.
    shape = Concat(axis_of(axis, parts[0].ndim)).infer(*parts).shape
    order = d.order_of(parts[0].ndim)
    place = order.index(axis % len(order))
    if is_alike and d.shares_layout(*sources) and _fill_their_blocks(sources, axis % len(order)):
        d.store_laid_out(concatenate([source.storage for source in sources], place), shape)
    else:
        d.store(transpose(concatenate([transpose(part, order) for part in parts], place), np.argsort(order).tolist()))
    return create(d)
