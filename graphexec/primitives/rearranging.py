"""Primitives that shrink, enlarge, reorder or join tensors along their axes."""

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from graphexec.errors import ArgumentError
from graphexec.ir.graph import Value
from graphexec.ops import spatial, upsampling
from graphexec.ops.movement import Concat, concatenate
from graphexec.ops.operands import Axes, axis_of
from graphexec.ops.spatial import Padding, PerAxis
from graphexec.ops.views import transpose
from graphexec.primitives.algorithms import REDUCTIONS, look_up
from graphexec.primitives.definition import Definition, Destination, Given, Options
from graphexec.primitives.primitive import Primitive, create


def _unary(
    kind: str, src: Given, dst: Destination, options: Options, function: Callable[[Value], Value], selects: bool
) -> Primitive:
    """A function that only `selects` among elements can take any dtype as it is."""
    d = Definition(kind, options)
    source = d.tensor("src", src)
    d.destination(dst, source)
    d.store(function(d.exact_or_real(source) if selects else d.read(source)))
    return create(d)


def pooling(
    algorithm: str,
    src: Given,
    dst: Destination = None,
    *,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    **options: Unpack[Options],
) -> Primitive:
    """The stride defaults to the kernel's size."""
    pools: dict[str, Callable[[Value], Value]] = {
        "max": lambda x: spatial.max_pool(x, kernel, stride, padding, dilation),
        "avg_include_padding": lambda x: spatial.avg_pool(x, kernel, stride, padding, False, True, dilation=dilation),
        "avg_exclude_padding": lambda x: spatial.avg_pool(x, kernel, stride, padding, False, False, dilation=dilation),
    }
    return _unary("pooling", src, dst, options, look_up(pools, algorithm), selects=algorithm == "max")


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
    """The reduced axes stay, with size 1. `p` and `eps` are for the norms."""
    reduce = look_up(REDUCTIONS, algorithm)
    return _unary("reduction", src, dst, options, lambda x: reduce(x, axes, p, eps), algorithm in ("max", "min"))


def resampling(
    algorithm: str, src: Given, dst: Destination = None, *, size: PerAxis, **options: Unpack[Options]
) -> Primitive:
    """`size` is that of the result's spatial axes. Pixels lie at the centres of their cells."""
    mode = look_up({"nearest": "nearest-exact", "linear": "linear"}, algorithm)

    def resample(x: Value) -> Value:
        return upsampling.interpolate(x, size, mode=mode)

    return _unary("resampling", src, dst, options, resample, selects=algorithm == "nearest")


def shuffle(
    src: Given, dst: Destination = None, *, groups: int, axis: int = 1, **options: Unpack[Options]
) -> Primitive:
    """Deal the positions of `axis` from `groups` equal runs in turn."""
    d = Definition("shuffle", options)
    source = d.tensor("src", src)
    d.destination(dst, source)
    x, order = d.exact_or_real(source), d.order_of(len(source.shape))
    dealt = upsampling.channel_shuffle(transpose(x, order), groups, order.index(axis_of(axis, x.ndim)))
    d.store(transpose(dealt, np.argsort(order).tolist()))
    return create(d)


def concat(srcs: Sequence[Given], dst: Destination = None, *, axis: int = 1, **options: Unpack[Options]) -> Primitive:
    """The arguments are src_0, src_1 and so on."""
    if not srcs:
        raise ArgumentError("concat takes one or more sources")
    d = Definition("concat", options)
    sources = [d.tensor(f"src_{place}", src) for place, src in enumerate(srcs)]
    d.destination(dst, *sources)
    is_alike = d.is_unscaled(*sources) and len({source.dtype for source in sources}) == 1
    parts = [*map(d.exact if is_alike or d.is_plain_integer(*sources) else d.read, sources)]
    Concat(axis_of(axis, parts[0].ndim)).infer(*parts)  # so that an error names the shapes that the caller sees
    order = d.order_of(parts[0].ndim)
    joined = concatenate([transpose(part, order) for part in parts], order.index(axis % len(order)))
    d.store(transpose(joined, np.argsort(order).tolist()))
    return create(d)
