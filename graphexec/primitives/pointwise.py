"""Primitives that give each element of the result from the same place in their sources, in one pass."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Unpack

from graphexec.builder.gradient import grad
from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT32, INT64, is_float
from graphexec.ir.graph import Value
from graphexec.ops.formulas import leaky_relu, where
from graphexec.primitives.algorithms import BINARY, eltwise_of, look_up
from graphexec.primitives.definition import Definition, Destination, Given, Options, Tensor
from graphexec.primitives.primitive import Primitive, create


def reorder(src: Given, dst: Destination, **options: Unpack[Options]) -> Primitive:
    """Change the layout, the dtype or the quantisation."""
    d = Definition("reorder", options)
    source = d.tensor("src", src)
    d.destination(dst, source, pointwise=True)
    d.store(d.exact_or_real(source))
    return create(d)


def sum(
    srcs: Sequence[Given], factors: Sequence[float] | None = None, dst: Destination = None, **options: Unpack[Options]
) -> Primitive:
    """The sum of src_0, src_1 and so on, each times its factor."""
    d = Definition("sum", options)
    sources = [d.tensor(f"src_{place}", src) for place, src in enumerate(srcs)]
    factors = [1] * len(sources) if factors is None else factors
    if not sources or len(factors) != len(sources):
        raise ArgumentError(
            f"sum takes a factor for each of one or more sources, got {len(factors)} for {len(sources)}"
        )
    for source in sources:
        if not size.same_shape(source.shape, sources[0].shape):
            raise ShapeError(f"sum: shapes {sources[0].shape} and {source.shape} differ")
    d.destination(dst, *sources, pointwise=True)
    if all(factor == 1 for factor in factors):
        terms: Iterable[Value] = _exactly_or_real(d, sources)
    else:  # each term is made just before it is added, so that few live at once
        terms = (d.read(source) * factor for source, factor in zip(sources, factors, strict=True))
    d.store(functools.reduce(operator.add, terms))
    return create(d)


def _exactly_or_real(d: Definition, sources: Sequence[Tensor], grows: bool = True) -> list[Value]:
    """Integers stay integers, wide enough to add or multiply if the result `grows`."""
    if not d.is_plain_integer(*sources):
        return [d.read(source) for source in sources]
    if not grows:
        return [d.exact(source) for source in sources]
    wide = INT32 if all(source.dtype.itemsize == 1 for source in sources) else INT64
    return [d.exact(source).astype(wide) for source in sources]


def binary(
    algorithm: str,
    src_0: Given,
    src_1: Given,
    dst: Destination = None,
    condition: Given = None,
    **options: Unpack[Options],
) -> Primitive:
    """Comparisons give 1 or 0. "select" takes src_0 where `condition` is true, and src_1 elsewhere."""
    d = Definition("binary", options)
    sources = [d.tensor("src_0", src_0), d.tensor("src_1", src_1)]
    d.destination(dst, *sources, pointwise=True)
    grows = algorithm in ("add", "sub", "mul")
    a, b = map(d.read, sources) if algorithm == "div" else _exactly_or_real(d, sources, grows)
    if algorithm == "select":
        d.store(where(d.operand("condition", condition), a, b))
    elif condition is None:
        d.store(look_up(BINARY, algorithm)(a, b))
    else:
        raise ArgumentError('only "select" takes a condition')
    return create(d)


def prelu(src: Given, weights: Given, dst: Destination = None, **options: Unpack[Options]) -> Primitive:
    """`weights` broadcast to `src`."""
    d = Definition("prelu", options)
    source = d.tensor("src", src)
    d.destination(dst, source, pointwise=True)
    d.store(leaky_relu(d.read(source), d.operand("weights", weights).astype(d.real)))
    return create(d)


def eltwise(
    algorithm: str,
    src: Given,
    dst: Destination = None,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    **options: Unpack[Options],
) -> Primitive:
    forward, alpha, beta, *_ = eltwise_of(algorithm, alpha, beta)
    d = Definition("eltwise", options)
    source = d.tensor("src", src)
    d.destination(dst, source, pointwise=True)
    stays_whole = algorithm == "relu" and alpha == 0 and d.is_plain_integer(source)
    d.store(forward(d.exact(source) if stays_whole else d.read(source), alpha, beta))
    return create(d)


def eltwise_backward(
    algorithm: str,
    data: Given,
    diff: Destination = None,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    use_dst: bool = False,
    **options: Unpack[Options],
) -> Primitive:
    """diff_src from diff_dst and src, or with `use_dst` from diff_dst and the forward result, dst.

    `data` describes src or dst, and `diff` both gradients.
    """
    forward, alpha, beta, from_dst, slope = eltwise_of(algorithm, alpha, beta)
    if algorithm == "round" or (use_dst and from_dst is None):
        raise ArgumentError(f"{algorithm} has no gradient{' from its result' * use_dst}")
    if use_dst and algorithm in ("relu", "elu") and alpha < 0:
        raise ArgumentError(f"{algorithm} has a gradient from its result only if alpha >= 0, got {alpha}")
    d = Definition("eltwise_backward", options)
    known = d.tensor("dst" if use_dst else "src", data)
    if not is_float(known.dtype):
        raise DTypeError(f"eltwise_backward: expected floats, got {known.dtype}")
    d.destination(diff, known, pointwise=True, name="diff_src")
    x = d.read(known)
    upstream = d.like_destination("diff_dst").astype(d.real)
    if from_dst and (use_dst or algorithm in ("relu", "clip_v2")):  # for these two, src serves as well as dst
        d.store(from_dst(upstream, x, alpha, beta))
    else:
        d.store(upstream * slope(x) if slope else grad(forward(x, alpha, beta), x, upstream))
    return create(d)
