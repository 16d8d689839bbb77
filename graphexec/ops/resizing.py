"""ONNX's Resize, as tables for `resample`. Coordinates are exact fractions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphexec.errors import ArgumentError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT64
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ops import reductions
from graphexec.ops.formulas import abs, maximum, where
from graphexec.ops.movement import iota
from graphexec.ops.operands import as_value, axes_of, axis_of
from graphexec.ops.resample import blend, blended_as, clamped, counting, pick, require_one_of, require_pixels, trailed
from graphexec.ops.views import expand_dims

_LARGEST_FACTOR = 1 << 24  # as for the tape's fractions


class Scale(NamedTuple):
    """`outputs` pixels for each `inputs`."""

    outputs: Dim
    inputs: Dim


def fraction_of(bits: Dim) -> Scale:
    """The simple fraction that a float32 stands for, so that a scale of 0.33333334 means a third."""
    return Scale(size.calculate("NUMERATOR", bits), size.calculate("DENOMINATOR", bits))


def _intended(number: float) -> Scale:
    if not -_LARGEST_FACTOR <= number <= _LARGEST_FACTOR:
        raise ArgumentError(f"resize: expected a scale or a crop within {_LARGEST_FACTOR} of 0, got {number}")
    return fraction_of(size.bits_of(number))


class _Line(NamedTuple):
    """Output pixel i lies at input coordinate (slope * i + offset) / divisor."""

    slope: Dim
    offset: Dim
    divisor: Dim


def _line(coordinates: str, length: Dim, target: Dim, scale: Scale, crop: tuple[float, float]) -> _Line:
    outputs, inputs = scale
    match coordinates:
        case "pytorch_half_pixel" if size.equal(target, 1):
            return _Line(0, 0, 1)
        case "half_pixel" | "pytorch_half_pixel":
            return _Line(2 * inputs, inputs - outputs, 2 * outputs)
        case "half_pixel_symmetric":
            return _Line(2 * inputs, (1 - target) * inputs + (length - 1) * outputs, 2 * outputs)
        case "tf_half_pixel_for_nn":
            return _Line(2 * inputs, inputs, 2 * outputs)
        case "asymmetric":
            return _Line(inputs, 0, outputs)
        case "align_corners":
            return _Line(length - 1, 0, size.maximum(target - 1, 1))
        case "tf_crop_and_resize":
            (a, b), (c, d) = map(_intended, crop)
            start, end, divisor = a * d * (length - 1), c * b * (length - 1), b * d
            if size.equal(target, 1):
                return _Line(0, start + end, 2 * divisor)
            return _Line(end - start, start * (target - 1), divisor * (target - 1))
    raise ArgumentError(f"resize: {coordinates!r} is not a coordinate mode")


def _nearest(numerators: Value, divisor: Dim, rounding: str) -> Value:
    """Each fraction as a whole number."""
    halves = {"floor": 0, "ceil": 2 * divisor - 1, "round_prefer_floor": divisor - 1, "round_prefer_ceil": divisor}
    require_one_of("resize: rounding", rounding, list(halves))
    return (2 * numerators + halves[rounding]) // (2 * divisor)


def cubic(distance: Value, a: float) -> Value:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _neighbours(numerators: Value, divisor: Dim, radius: int, shrink: Scale) -> tuple[Value, Value]:
    """The pixels within a filter's radius, which grows as the image shrinks, and their distances in its terms."""
    reach = size.ceil_div(radius * shrink.inputs, shrink.outputs)
    numerators = expand_dims(numerators, 1)
    positions = numerators // divisor + (iota(numerators.graph, 2 * reach) + (1 - reach))
    distances = (abs(positions * divisor - numerators) * shrink.outputs).astype(FLOAT64) / (divisor * shrink.inputs)
    return positions, distances


def resize(
    x: Value,
    axes: Sequence[int],
    sizes: Sequence[Dim] | None = None,
    scales: Sequence[float | Scale] | None = None,
    *,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_coefficient: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    crops: Sequence[tuple[float, float]] | None = None,
    fill: float = 0,
) -> Value:
    """ONNX's Resize, with an entry of `sizes`, `scales` and `crops` for each of `axes`.

    Given both sizes and scales, the scales place the pixels. `fill` is for pixels that a crop puts outside `x`.
    """
    require_one_of("resize: mode", mode, ("nearest", "linear", "cubic"))
    if (sizes is None and scales is None) or any(v is not None and len(v) != len(axes) for v in (sizes, scales, crops)):
        raise ArgumentError(f"resize: expected a size or a scale for each of {len(axes)} axes")
    axes_of(axes, x.ndim)  # refuses an axis that is named twice
    picks = {}
    blends = {}
    outside = []
    for index, axis in enumerate(axis_of(axis, x.ndim) for axis in axes):
        length = x.shape[axis]
        target, scale = _target(length, sizes[index] if sizes else None, scales[index] if scales else None)
        line = _line(coordinates, length, target, scale, crops[index] if crops else (0, 1))
        if _agree((target, length), (line.slope, line.divisor), (line.offset, 0)):
            continue
        numerators = counting(x.graph, target) * line.slope + line.offset
        if coordinates == "tf_crop_and_resize":
            outside.append(trailed((numerators < 0) | (numerators > (length - 1) * line.divisor), x, axis))
        if mode == "nearest":
            picks[axis] = clamped(_nearest(numerators, line.divisor, rounding), length)
            continue
        shrink = scale if antialias and size.less(0, target) and size.less(*scale) else Scale(1, 1)
        positions, distances = _neighbours(numerators, line.divisor, 1 if mode == "linear" else 2, shrink)
        weights = maximum(1 - distances, 0) if mode == "linear" else cubic(distances, cubic_coefficient)
        weights = weights.astype(blended_as(x))
        if exclude_outside:
            weights = where((positions < 0) | (positions >= length), 0, weights)
        if exclude_outside or antialias:
            weights = weights / reductions.sum(weights, 1, keepdims=True)
        blends[axis] = positions, weights
    result = blend(pick(x, picks), blends)
    for mask in outside:
        result = where(mask, as_value(x.graph, np.array(fill).astype(x.dtype)), result)
    return result


def _agree(*pairs: tuple[Dim, Dim]) -> bool:
    """Under guards if they do. If not there is no guard, since resampling is right at any size."""
    return all(size.sample(a) == size.sample(b) for a, b in pairs) and all(size.equal(a, b) for a, b in pairs)


def _target(length: Dim, target: Dim | None, factor: float | Scale | None) -> tuple[Dim, Scale]:
    """An axis's new length and its scale, from either or both."""
    if factor is None:
        assert target is not None
        scale = Scale(1, 1) if target == length else Scale(target, length)
    elif isinstance(factor, Scale):
        if target is None and size.less(factor.outputs, 1):
            raise ArgumentError(f"resize: a scale must be positive, and at most {_LARGEST_FACTOR}")
        scale = factor
    elif factor > 0:
        scale = _intended(factor)
    else:
        raise ArgumentError(f"resize: a scale must be positive, got {factor}")
    target = length * scale.outputs // scale.inputs if target is None else target
    require_pixels("resize", length, target)
    return target, scale
