"""Estimates the cycles that each algorithm for a convolution takes on this CPU (tuning.py), and picks the cheapest.

Algorithms are chosen for the sample sizes. A choice that suits only small inputs leaves a coarse guard. Plans round
differently, so no such guard may depend on the number of threads.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from graphexec._kernels.gemm.pack_b import VECTOR_LANES, Storage
from graphexec._kernels.quantised.int8_microkernel import PRODUCTS_PER_CYCLE
from graphexec.cpu import tuning
from graphexec.cpu.toom_cook import Scheme
from graphexec.cpu.weights.floats import Format
from graphexec.ir.size import Dim, Shape, likely_less, product, resolve, sample
from graphexec.ops.windows import Window

Option = TypeVar("Option")

MANY_FILTERS = 64  # of a group; for fewer, pixels are read where they lie rather than through im2col
FEW_FILTERS = 4
_STEP_CYCLES = 4000  # to start one more step, on all threads
_GROWTH = 4
_FEW_PIXELS = 16
_VAST = 1024  # along an axis
_MUCH_WORSE = 1.2
PRICE_OF_ROUNDING = {1: 1, 6: 1.1, 8: 1.2, 10: 1.3}  # by how much Toom-Cook on so many points must be the faster


class Layer(NamedTuple):
    """A convolution in one group."""

    output: tuple[int, ...]  # (batch, *space, filters)
    taps: tuple[int, ...]
    channels: int

    @property
    def filters(self) -> int:
        return self.output[-1]

    @property
    def pixels(self) -> int:
        return math.prod(self.output[:-1])

    @property
    def depth(self) -> int:
        return math.prod(self.taps) * self.channels

    def tiles(self, sizes: Sequence[int]) -> int:
        batch, *space, _ = self.output
        return batch * math.prod(math.ceil(length / size) for length, size in zip(space, sizes, strict=True))


def limit_growth(size: Dim, small: int = _FEW_PIXELS) -> None:
    """Leave to another plan the inputs that make `size` several times both its sample and `small`."""
    likely_less(size, _GROWTH * max(sample(size), small))


def cheapest(options: Sequence[Option], cycles: Callable[[Option, tuple[int, ...]], float], output: Shape) -> Option:
    """The best way to make these images. Ties go to the first."""
    now = tuple(map(sample, output))
    vast = tuple(n if isinstance(n, int) else max(sample(n), _VAST) for n in map(resolve, output))
    best = min(options, key=lambda option: cycles(option, now))
    if vast != now and cycles(best, vast) > _MUCH_WORSE * min(cycles(option, vast) for option in options):
        limit_growth(product(output[:-1]))
    return best


def _vectors(elements: float) -> float:
    return elements / int(VECTOR_LANES)


def _padded(count: int, multiple: int = VECTOR_LANES) -> int:
    return count + -count % multiple


def gemm(rows: int, weights: int, format_: Format) -> float:
    """It waits either for the multiply-adds or for the weights."""
    cpu = tuning.CPU
    is_int16 = format_.storage == Storage.INT16
    words = weights / 2 if is_int16 else weights
    gain = (cpu.int16_pairs if is_int16 else cpu.float_pairs) if format_.paired else 1
    return max(rows * _vectors(words) / 2 / gain, 4 * words / cpu.memory_bytes)


def im2col(layer: Layer, format_: Format) -> float:
    gathering = layer.pixels * _vectors(layer.depth) * tuning.CPU.im2col
    return gathering + gemm(layer.pixels, layer.depth * layer.filters, format_)


def direct(layer: Layer, format_: Format) -> float:
    """The plain sum, by whichever kernel would take it."""
    if layer.filters >= MANY_FILTERS:
        return im2col(layer, format_)
    return gemm(layer.pixels, layer.depth * _padded(layer.filters, VECTOR_LANES // 2), format_)


def winograd(layer: Layer, size: int, format_: Format, transforms_weights: bool = False) -> float:
    """With tiles of `size` squared outputs, where 1 stands for im2col."""
    if size == 1:
        return im2col(layer, format_)
    tiles = layer.tiles((size, size))
    positions = (size + 2) ** 2
    weights = positions * layer.channels * layer.filters
    moved = tiles * positions * _vectors(_padded(layer.channels) + _padded(layer.filters))
    preparing = _vectors(weights) * tuning.CPU.weight_transform if transforms_weights else 0
    return gemm(tiles, weights, format_) + moved * tuning.CPU.tile_transform + preparing


def dilated_winograd(layer: Layer, dilations: Sequence[int], size: int, format_: Format) -> float:
    """On the small images that pixels a dilation apart make."""
    if size == 1:
        return im2col(layer, format_)
    batch, *space, filters = layer.output
    images = batch * math.prod(dilations)
    height, width = (math.ceil(length / gap) for length, gap in zip(space, dilations, strict=True))
    copied = images * (height + 2) * (width + 2) * (layer.channels + filters)
    small = layer._replace(output=(images, height, width, filters))
    return copied * tuning.CPU.regrouping + winograd(small, size, format_)


def tap_by_tap(layer: Layer, window: Window, format_: Format) -> float:
    """Each tap gathers the pixels that it meets, and its product is padded and added to the others."""
    cpu = tuning.CPU
    batch, *space, filters = layer.output
    axes = [
        [count for tap in range(slide.taps) if (count := length - abs(tap * slide.dilation - sample(slide.before))) > 0]
        for slide, length in zip(window, space, strict=True)
    ]
    rows = [batch * math.prod(counts) for counts in itertools.product(*axes)]
    multiplying = sum(gemm(count, layer.channels * filters, format_) for count in rows)
    adding = len(rows) * layer.pixels * filters * cpu.regrouping
    return multiplying + sum(rows) * _vectors(layer.channels) * cpu.im2col + adding


def taps_as_columns(layer: Layer, axes: int) -> float:
    """With columns for each tap of the first `axes`. With none, it is the direct kernel."""
    spread = math.prod(layer.taps[:axes])
    columns = spread * layer.filters
    grain = VECTOR_LANES if layer.channels % 2 else VECTOR_LANES // 2  # the direct kernel takes channels in pairs
    multiplying = _vectors(layer.depth / spread * _padded(columns, grain)) / 2
    adding = columns * layer.pixels * tuning.CPU.shifted_sum + 3 * _STEP_CYCLES if axes else 0
    return layer.pixels * multiplying + adding


def int8_winograd(layer: Layer, size: int) -> float:
    """With tiles of 4 squared outputs, or of 1 for im2col."""
    cpu = tuning.CPU
    if size == 1:
        return float(layer.pixels * layer.depth * layer.filters / PRODUCTS_PER_CYCLE)
    tiles = layer.tiles((size, size))
    positions = (size + 2) ** 2
    channels = _padded(layer.channels, 4 * VECTOR_LANES)
    moved = tiles * positions * _vectors(channels / 2 + layer.filters)
    multiplying = gemm(tiles, positions * channels * layer.filters, Format(Storage.INT16, cpu.int16_pairs > 1))
    return (multiplying + moved * cpu.int8_tile_transform) / cpu.int8_winograd_estimate


def toom_cook(layer: Layer, dilation: int, scheme: Scheme, format_: Format, transforms_weights: bool = False) -> float:
    """Along the last axis, an image at a time."""
    batch, *others, length, _ = layer.output
    tiles = math.prod(others) * math.ceil(length / (scheme.size * dilation)) * dilation
    lines = math.prod(layer.taps[:-1])
    filters = _padded(layer.filters)
    weights = scheme.points * scheme.pieces * lines * layer.channels * filters
    evaluated = lines * (_padded(layer.channels) + 2 * VECTOR_LANES)  # starting a line costs two vectors
    terms = tiles * scheme.points * _vectors((scheme.points + 2 * scheme.pieces) * evaluated + scheme.size * filters)
    cycles = gemm(max(tiles, 8), weights, format_) + terms * tuning.CPU.toom_term
    preparing = _vectors(weights) * tuning.CPU.weight_transform + 2 * _STEP_CYCLES if transforms_weights else 0
    return batch * cycles * PRICE_OF_ROUNDING[scheme.points] + preparing


def direct_gradient(layer: Layer, groups: int) -> float:
    """Of the weights. Here and below, the layer has the channels of all groups."""
    return layer.pixels * _vectors(layer.depth * layer.filters / groups) / 2


def toom_cook_gradient(layer: Layer, groups: int, schemes: Sequence[Scheme], samples: int) -> float:
    """With its check, on so many sampled windows."""
    cpu = tuning.CPU
    sums = _vectors(layer.channels * layer.filters / groups)
    values = _vectors(layer.channels + layer.filters) * cpu.gradient_value
    per_point = layer.tiles([scheme.size for scheme in schemes]) * (sums / 2 + values) + sums * cpu.gradient_sum
    points = math.prod(scheme.points * PRICE_OF_ROUNDING[scheme.points] for scheme in schemes)
    results = sums * math.prod(layer.taps)
    checking = samples * (results / 2 + _vectors(layer.channels) * cpu.gradient_value) + results * cpu.gradient_check
    return per_point * points + checking
