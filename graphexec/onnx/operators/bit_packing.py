"""Small codes as a stream of bits along one axis, lowest first. Each group of codes is one number in their radix."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, UINT8, Array, DType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import operator
from graphexec.ops import reductions
from graphexec.ops.movement import pad_axis
from graphexec.ops.views import expand_dims, moveaxis, narrow, reshape

_LARGEST_GROUP = 62  # of bits, which is what an int64 holds


class _Coding(NamedTuple):
    radix: int
    group_size: int

    @property
    def bits(self) -> int:
        """Of a group."""
        return int(self.radix**self.group_size - 1).bit_length()

    @property
    def dtype(self) -> DType:
        """One that holds a group, and the radix."""
        return UINT8 if self.bits <= 8 and self.radix < 256 else INT64


def _coding(bits: int | None, radix: int | None, group_size: int | None) -> _Coding:
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        return _Coding(2**bits, 1)
    is_grouped = bits is None and radix and group_size and 2 <= radix <= 256 and 1 <= group_size <= _LARGEST_GROUP
    if not (is_grouped and radix and group_size and radix**group_size < 2**63):
        raise ArgumentError("expected bits from 1 to 8, or a radix and a group_size whose groups fit an int64")
    return _Coding(radix, group_size)


def _word_bits(dtype: DType) -> int:
    if dtype.name not in ("uint8", "uint32"):
        raise DTypeError(f"expected words of uint8 or uint32, got {dtype}")
    return 8 * dtype.itemsize


def _powers(radix: int, count: int, dtype: DType) -> Array:
    return np.array([radix**place for place in range(count)], dtype)


def _joined(digits: Value, radix: int, count: int, dtype: DType) -> Value:
    """Each `count` digits of the last axis as one number. Zeros fill the last."""
    length = digits.shape[-1]
    numbers = size.ceil_div(length, count)
    padded = pad_axis(digits, digits.ndim - 1, 0, numbers * count - length)
    groups = reshape(padded, (*digits.shape[:-1], numbers, count)).astype(dtype)
    return reductions.sum(groups * _powers(radix, count, dtype), -1)


def _split(numbers: Value, radix: int, count: int, length: Dim) -> Value:
    """The first `length` digits, where each number of the last axis has `count`."""
    digits = (expand_dims(numbers, -1) // _powers(radix, count, numbers.dtype) % radix).astype(UINT8)
    return narrow(reshape(digits, (*numbers.shape[:-1], numbers.shape[-1] * count)), -1, 0, length)


@operator("Pack")
def pack(
    x: Value,
    *,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
    axis: int = -1,
) -> Value:
    coding = _coding(bits, radix, group_size)
    word = dtype_of(output_type)
    groups = _joined(moveaxis(x, axis, -1), coding.radix, coding.group_size, coding.dtype)
    stream = _split(groups, 2, coding.bits, groups.shape[-1] * coding.bits)
    return moveaxis(_joined(stream, 2, _word_bits(word), word), -1, axis)


@operator("Unpack")
def unpack(
    x: Value,
    count: Dim,
    *,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    axis: int = -1,
) -> Value:
    coding = _coding(bits, radix, group_size)
    words = moveaxis(x, axis, -1)
    length = size.ceil_div(count, coding.group_size) * coding.bits
    if size.less(count, 0) or not size.equal(size.ceil_div(length, _word_bits(x.dtype)), words.shape[-1]):
        raise ShapeError(f"{count} codes do not take up {words.shape[-1]} words")
    groups = _joined(_split(words, 2, _word_bits(x.dtype), length), 2, coding.bits, coding.dtype)
    return moveaxis(_split(groups, coding.radix, coding.group_size, count), -1, axis)
