"""Convolution and pooling with PyTorch's arguments, on tensors of shape (batch, channels, *space)."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape
from graphexec.ops import reductions
from graphexec.ops.movement import concatenate, pad_constant
from graphexec.ops.operands import Operand, integer, promote, sizes_of
from graphexec.ops.views import moveaxis, narrow, reshape, transpose
from graphexec.ops.windows import Conv, Pool, Slide, Window

PerAxis: TypeAlias = int | Sequence[int]
# One width, a width or a (before, after) pair for each axis, "valid", or "same" with any odd pixel at the end.
Padding: TypeAlias = int | Sequence[Dim | Sequence[Dim]] | str


def channels_last(x: Value) -> Value:
    return moveaxis(x, 1, -1)


def channels_first(x: Value) -> Value:
    return moveaxis(x, -1, 1)


def filters_last(weight: Value, groups: int = 1) -> Value:
    """PyTorch's weights, (filters, channels, *taps), in the order of `Conv`.

    The kernels for groups need their sizes, which `jit` would otherwise let vary.
    """
    if groups > 1 and not weight.graph.scope.provisional:
        weight = reshape(weight, [size.specialise(n) for n in weight.shape])
    return transpose(weight, [*range(2, weight.ndim), 1, 0])


def per_channel(values: Operand, x: Value) -> Value:
    """One number, or one for each channel of `x`, shaped to broadcast along axis 1."""
    values = promote(values, x)[0]
    if x.ndim < 2 or values.ndim > 1 or not (values.size == 1 or size.equal(values.size, x.shape[1])):
        raise ShapeError(f"expected one value for each channel of shape {x.shape}, got shape {values.shape}")
    return reshape(values, (values.size, *(1,) * (x.ndim - 2)))


def space_of(x: Value) -> Shape:
    if x.ndim < 3:
        raise ShapeError(f"expected a shape (batch, channels, *space), got {x.shape}")
    return x.shape[2:]


def per_axis(name: str, option: Any, rank: int) -> list[Any]:
    options = list(option) if isinstance(option, Iterable) else [option] * rank
    if len(options) != rank:
        raise ArgumentError(f"{name}: expected one number, or one for each of {rank} spatial axes, got {option}")
    return options


def window_of(space: Shape, taps: PerAxis | Shape, stride: PerAxis, padding: Padding, dilation: PerAxis) -> Window:
    options = {"kernel_size": taps, "stride": stride, "dilation": dilation}
    columns = (map(_fixed, per_axis(name, option, len(space))) for name, option in options.items())
    slides = [Slide(*row) for row in zip(*columns, strict=True)]
    if any(min(slide.spacing) < 1 for slide in slides):
        raise ArgumentError(f"kernel_size, stride and dilation must be positive, got {taps}, {stride} and {dilation}")
    if not isinstance(padding, str):
        widths = [sizes_of(per_axis("padding", width, 2)) for width in per_axis("padding", padding, len(space))]
    elif padding == "same":
        widths = [_same_padding(slide, length) for slide, length in zip(slides, space, strict=True)]
    elif padding == "valid":
        return tuple(slides)
    else:
        raise ArgumentError(f'padding is a number, "same" or "valid", got {padding!r}')
    return tuple(s._replace(before=before, after=after) for s, (before, after) in zip(slides, widths, strict=True))


def _fixed(number: Dim) -> int:
    return size.specialise(number) if isinstance(number, size.Size) else integer(number)


def _same_padding(slide: Slide, length: Dim) -> tuple[Dim, Dim]:
    total = size.maximum((size.ceil_div(length, slide.stride) - 1) * slide.stride + slide.extent - length, 0)
    return total // 2, total - total // 2


def rounded_up(window: Window) -> Window:
    """`ceil_mode`: the last window may hang over the end, if it starts before the end's padding."""
    return tuple(s._replace(after=size.minimum(s.after + s.stride - 1, s.extent - 1)) for s in window)


def of_rank(function: Callable[..., Value]) -> list[Callable[..., Value]]:
    """`function` for exactly 1, 2 and 3 spatial axes, where the batch axis may be left out."""

    def fixed(rank: int) -> Callable[..., Value]:
        @functools.wraps(function)
        def call(x: Operand, *arguments: Any, **options: Any) -> Value:
            if x.ndim not in (rank + 1, rank + 2):
                raise ShapeError(f"{function.__name__}{rank}d: expected {rank} spatial axes, got shape {x.shape}")
            if x.ndim == rank + 1:
                return function(x[None], *arguments, **options)[0]
            return function(x, *arguments, **options)

        return call

    return [fixed(rank) for rank in (1, 2, 3)]


def conv(
    x: Operand,
    weight: Operand,
    bias: Operand = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Value:
    """`weight` is of shape (filters, channels / groups, *taps)."""
    x, weight = promote(x, weight)
    space = space_of(x)
    if weight.ndim != x.ndim or not size.equal(x.shape[1], weight.shape[1] * groups):
        raise ShapeError(f"conv: weights of shape {weight.shape} and groups={groups} do not fit shape {x.shape}")
    window = window_of(space, weight.shape[2:], stride, padding, dilation)
    result = channels_first(Conv(window, groups)(channels_last(x), filters_last(weight, groups)))
    return result if bias is None else result + per_channel(bias, result)


def max_pool(
    x: Value,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Value:
    window = window_of(space_of(x), kernel_size, kernel_size if stride is None else stride, padding, dilation)
    return channels_first(Pool("max", rounded_up(window) if ceil_mode else window)(channels_last(x)))


def avg_pool(
    x: Value,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: PerAxis = 1,
) -> Value:
    asked = window_of(space_of(x), kernel_size, kernel_size if stride is None else stride, padding, dilation)
    window = rounded_up(asked) if ceil_mode else asked
    pixels = channels_last(promote(x, floating=True)[0])
    if not count_include_pad or all(slide.before == slide.after == 0 for slide in asked):
        return channels_first(Pool("mean", window)(pixels))
    if window == asked:
        return channels_first(Pool("sum", window)(pixels) / math.prod(slide.taps for slide in window))
    # The padding counts, but what hangs over it does not.
    widths = [(s.before, size.minimum(s.after, given.after)) for s, given in zip(window, asked, strict=True)]
    overhang = tuple(s._replace(before=0, after=s.after - after) for s, (_, after) in zip(window, widths, strict=True))
    return channels_first(Pool("mean", overhang)(pad_constant(pixels, [(0, 0), *widths, (0, 0)])))


def adaptive_avg_pool(x: Value, output_size: PerAxis) -> Value:
    return _adaptive_pool("mean", promote(x, floating=True)[0], output_size)


def adaptive_max_pool(x: Value, output_size: PerAxis) -> Value:
    return _adaptive_pool("max", x, output_size)


def _adaptive_pool(kind: Literal["mean", "max"], x: Value, output_size: PerAxis) -> Value:
    space = space_of(x)
    counts = per_axis("output_size", output_size, len(space))
    if min(counts) < 1:
        raise ArgumentError(f"output_size: expected positive sizes, got {output_size}")
    if max(counts) == 1:
        return reductions.reduce(kind, x, range(2, x.ndim), keepdims=True)
    taps = [n // count for n, count in zip(space, counts, strict=True) if isinstance(n, int) and n % count == 0]
    if len(taps) == len(space):
        return channels_first(Pool(kind, window_of(space, taps, taps, 0, 1))(channels_last(x)))
    for axis, (length, count) in enumerate(zip(space, counts, strict=True), 2):
        bounds = [(length * cell // count, size.ceil_div(length * (cell + 1), count)) for cell in range(count)]
        cells = [narrow(x, axis, start, stop - start) for start, stop in bounds]
        x = concatenate([reductions.reduce(kind, cell, axis, keepdims=True) for cell in cells], axis)
    return x
