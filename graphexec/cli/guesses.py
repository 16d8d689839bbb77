"""The inputs that the command line leaves out: seeded random numbers, in sizes that suit what the names suggest."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphexec.cli.inputs import listed, unique
from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir.dtypes import Array, is_float
from graphexec.ir.source import TensorInfo
from graphexec.support.text import shape_text

Shapes = dict[str, tuple[int, ...]]


class Scale(NamedTuple):
    """A size for each kind of axis."""

    tokens: int
    samples: int  # of sound
    side: int  # of an image
    edge: int  # of a volume
    channels: int


# In the order tried. The second suits a short table of positions, and a network that halves an image many times.
SCALES = (Scale(128, 16000, 224, 32, 3), Scale(64, 512, 256, 64, 1), Scale(1, 1, 1, 1, 1))


class Guess(NamedTuple):
    shapes: Shapes  # of the inputs that are not given
    sizes: dict[str, int]  # that nothing set, by name


def _is_named(name: object, pattern: str) -> bool:
    return isinstance(name, str) and re.search(pattern, name, re.IGNORECASE) is not None


def _is_cache(info: TensorInfo) -> bool:
    """Whether it holds a decoder's keys or values for the tokens so far."""
    is_of_encoder = _is_named(info.name, "encoder|cross")
    return _is_named(info.name, "past|cache") and len(info.shape or ()) > 2 and not is_of_encoder


def _usual_size(info: TensorInfo, axis: int, scale: Scale) -> int:
    shape = info.shape or ()
    label = shape[axis]
    if _is_named(label, "batch") or (axis == 0 and not _is_named(label, "seq|time|token|len|samples")):
        return 1
    if _is_cache(info):
        return 0
    if len(shape) in (4, 5) and not _is_named(info.name, "past|cache|mask"):
        is_nhwc = shape[-1] in (1, 3, 4) or _is_named(shape[-1], "channel")
        if axis == (len(shape) - 1 if is_nhwc else 1):
            return scale.channels
        return scale.side if len(shape) == 4 else scale.edge
    is_sound = _is_named(f"{info.name} {label}", "audio|wave|samples|input_values") and len(shape) < 3
    return scale.samples if is_sound else scale.tokens


def guess_shapes(inputs: Sequence[TensorInfo], given: Shapes, arguments: Sequence[str], scale: Scale) -> Guess:
    """`arguments` are those of `--shape`, each an input's shape or a named size."""
    shapes = unique([*given.items(), *map(_parse_shape, arguments)])
    sizes = _named_sizes(inputs, shapes)
    chosen: dict[str, int] = {}

    def shape_of(info: TensorInfo, last: int | None = None) -> tuple[int, ...]:
        shape = []
        for axis, declared in enumerate(info.shape or ()):
            label = declared if isinstance(declared, str) else f"{info.name}[{axis}]"
            if not isinstance(declared, int) and label not in sizes:
                is_last = axis == len(info.shape or ()) - 1
                sizes[label] = chosen[label] = last if is_last and last else _usual_size(info, axis, scale)
            shape.append(declared if isinstance(declared, int) else sizes[label])
        return tuple(shape)

    masks = [info for info in inputs if _is_named(info.name, "mask") and not _is_named(info.name, "encoder")]
    for info in inputs:
        if info not in masks and info.name not in shapes:
            shapes[info.name] = shape_of(info)
    total = _past_length(inputs, shapes) + _token_count(inputs, shapes) if any(map(_is_cache, inputs)) else None
    for info in masks:
        if info.name not in shapes:
            shapes[info.name] = shape_of(info, total)
    return Guess({info.name: shapes[info.name] for info in inputs if info.name not in given}, chosen)


def _named_sizes(inputs: Sequence[TensorInfo], shapes: Shapes) -> dict[str, int]:
    names = [info.name for info in inputs]
    labels = dict.fromkeys(size for info in inputs for size in info.shape or () if isinstance(size, str))
    sizes: dict[str, int] = {}
    for info in inputs:
        pairs = zip(info.shape or (), shapes.get(info.name, ()), strict=False)
        sizes |= {label: length for label, length in pairs if isinstance(label, str)}
    for name in shapes.keys() - names:
        if name not in labels or len(shapes[name]) != 1:
            raise ArgumentError(f"--shape {name}: expected an input ({listed(names)}) or one size ({listed(labels)})")
        sizes[name] = shapes[name][0]
    return sizes


def _past_length(inputs: Sequence[TensorInfo], shapes: Shapes) -> int:
    return next((shapes[info.name][-2] for info in filter(_is_cache, inputs) if len(shapes[info.name]) > 3), 0)


def _token_count(inputs: Sequence[TensorInfo], shapes: Shapes) -> int:
    sequences = (info for info in inputs if not _is_named(info.name, "past|cache|mask|encoder"))
    return next((shapes[info.name][1] for info in sequences if len(shapes[info.name]) > 1), 0)


def _parse_shape(argument: str) -> tuple[str, tuple[int, ...]]:
    name, _, shape = argument.rpartition("=")
    if not name or not re.fullmatch(r"[\[(]?\s*(\d{1,18}\s*([x,]\s*\d{1,18}\s*)*,?)?[\])]?", shape):
        raise ArgumentError(f"--shape {argument}: expected NAME=SIZES, as in x=1x3x224x224 or batch=8")
    return name, tuple(map(int, re.findall(r"\d+", shape)))


def random_inputs(inputs: Sequence[TensorInfo], given: Shapes, guessed: Shapes, seed: int) -> Mapping[str, Array]:
    rng = np.random.default_rng(seed)
    shapes = given | guessed
    past = _past_length(inputs, shapes)
    longest = max((shape[-1] for shape in shapes.values() if len(shape) > 1), default=1)
    return {info.name: _random(info, shapes[info.name], past, longest, rng) for info in inputs if info.name in guessed}


def _random(info: TensorInfo, shape: tuple[int, ...], past: int, longest: int, rng: np.random.Generator) -> Array:
    """Integers are 0 or 1, which any table has rows for. Masks and lengths hide nothing, so that no work is skipped."""
    try:
        if _is_named(info.name, "mask") and (not is_float(info.dtype) or len(shape) == 2):
            return np.ones(shape, info.dtype)
        if is_float(info.dtype) or info.dtype.kind == "c":
            return rng.standard_normal(shape, np.float32).astype(info.dtype, copy=False)
        numbers: Array = rng.integers(0, 2, shape, np.int8)
        if _is_named(info.name, "position") and shape:
            numbers = np.broadcast_to(np.arange(past, past + shape[-1]), shape)
        elif _is_named(info.name, "use_cache"):
            numbers = np.full(shape, past > 0)
        elif _is_named(info.name, "len(gth)?s?$") and len(shape) == 1:
            numbers = np.full(shape, longest)
        return (numbers.astype(str) if info.dtype.kind == "O" else numbers).astype(info.dtype)
    except (ValueError, MemoryError):
        raise ShapeError(f'input "{info.name}": shape {shape_text(shape)} is too large') from None
