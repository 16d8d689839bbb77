"""Finds the weight gradients that Toom-Cook has not computed as accurately as a plain sum would.

Its error follows the norms of a whole channel of the image and of the gradient. A plain sum's follows the magnitudes of
their products, which a sample of the windows estimates.
"""

import math
from collections.abc import Callable

from graphexec.ir.graph import Value
from graphexec.ir.size import less, product, sample
from graphexec.ops import formulas, reductions
from graphexec.ops.backward.conv import ConvWeightGradient
from graphexec.ops.channel_norms import GroupMoments
from graphexec.ops.fused import Fused, ReducedChain, chain_behind
from graphexec.ops.reductions import Reduce
from graphexec.ops.views import narrow, reshape, swapaxes
from graphexec.ops.windows import Slide, Window
from graphexec.plan.lowering import Declined

# With fewer, products of rectified noise would often look too small by chance.
_FEWEST_SAMPLES = 192
# The mean magnitude of the products over the product of the root mean squares: 0.64 for noise, 0.32 if it is rectified.
_LEAST_OVERLAP = 0.05


def sample_count(window: Window, x: Value) -> int:
    return _count(x, _gap(window, x))


def _count(x: Value, gap: int) -> int:
    return sample(x.shape[0]) * math.prod(sample(length) // gap for length in x.shape[1:-1])


def _gap(window: Window, x: Value) -> int:
    """The pixels from one sampled window to the next, along each axis."""
    gaps = range(min(map(sample, x.shape[1:-1])), max(slide.taps for slide in window) - 1, -1)
    gap = next((gap for gap in gaps if _count(x, gap) >= _FEWEST_SAMPLES), None)
    if gap is None or any(less(slide.before, 0) or less(slide.after, 0) for slide in window):
        raise Declined("too few windows to check the result by")
    return gap


def nan_where_unsure(op: ConvWeightGradient, x: Value, gradient: Value, sums: Value) -> Value:
    pixels, upstream = _sampled(op.window, x, gradient)
    side_by_side = ConvWeightGradient(tuple(Slide(slide.taps, slide.taps) for slide in op.window), op.groups)
    magnitudes = side_by_side(pixels, upstream)
    norms = _by_weight(formulas.multiply, op.groups, _root_mean_square(x), _root_mean_square(gradient))
    fractions = _by_weight(formulas.add, op.groups, _largest_fraction(pixels), _largest_fraction(upstream))
    # Sums of whole numbers must be exact. Norms of 0 may have underflowed, so they vouch only for zeros.
    least = norms * _LEAST_OVERLAP * product(upstream.shape[:-1])
    least = formulas.where((norms > 0) & (fractions > 0), least, math.inf)
    is_sure = (least < magnitudes) | (formulas.equal(norms, 0) & formulas.equal(sums, 0))
    chain, operands = chain_behind(formulas.where(is_sure, sums, math.nan), (magnitudes, sums, norms, fractions))
    return Fused(None, 0, chain)(*operands)


def _sampled(window: Window, x: Value, gradient: Value) -> tuple[Value, Value]:
    """The magnitudes of some windows, side by side, and of their gradients."""
    gap = _gap(window, x)
    counts = [length // gap for length in x.shape[1:-1]]
    for axis, (slide, count) in enumerate(zip(window, counts, strict=True), 1):
        x = narrow(x, axis, 0, count * gap)
        gradient = narrow(gradient, axis, slide.before, count, gap)
    batch, *_, channels = x.shape
    down, across = window
    cells = reshape(x, (batch, counts[0], gap, counts[1], gap, channels))
    windows = abs(narrow(narrow(cells, 2, 0, down.taps), 4, 0, across.taps))
    return reshape(windows, (batch, counts[0] * down.taps, counts[1] * across.taps, channels)), abs(gradient)


def _root_mean_square(images: Value) -> Value:
    mean, variance = images.graph.apply(GroupMoments(images.shape[-1]), [images])
    return formulas.sqrt(reductions.mean(mean * mean + variance, (0, 1, 2)))


def _largest_fraction(images: Value) -> Value:
    chain, operands = chain_behind(abs(images - formulas.rint(images)), (images,))
    return reshape(ReducedChain(Reduce("max", (0, 1, 2)), chain)(*operands), images.shape[-1:])


def _by_weight(combine: Callable[[Value, Value], Value], groups: int, by_channel: Value, by_filter: Value) -> Value:
    """As (channels of a group, filters)."""
    channels = reshape(by_channel, (groups, -1, 1))
    pairs = combine(swapaxes(channels, 0, 1), reshape(by_filter, (groups, -1)))
    return reshape(pairs, (channels.shape[1], by_filter.shape[0]))
