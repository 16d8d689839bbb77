"""How a tensor's elements lie in memory. Every layout is a C-ordered array of another shape, its storage."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphexec.errors import ArgumentError
from graphexec.ir.dtypes import Array
from graphexec.ir.graph import Value
from graphexec.ir.size import ceil_div
from graphexec.ops.functional.arranging import pad

_ALPHABET = "abcdefghijkl"
_NAMED_AXES = "tgnoicdhw"  # in their logical order: tnc, ncdhw, goidhw


class Layout(NamedTuple):
    """The logical axes from outermost to innermost, then the (axis, length) of each block inside them."""

    order: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...] = ()

    @classmethod
    def parse(cls, tag: str | None, rank: int) -> "Layout":
        """From one of oneDNN's format tags, such as nchw, acdb, nChw16c or OIhw4i16o4i. None is row-major."""
        if tag is None:
            return cls(tuple(range(rank)))
        tag = str(tag)
        outer = "".join(itertools.takewhile(str.isalpha, tag))
        blocks = re.findall(r"([1-9]\d*)([a-z])", tag)
        letters = [axis for axis in (_ALPHABET[:rank] if "a" in tag.lower() else _NAMED_AXES) if axis in outer.lower()]
        is_whole = len(letters) == len(outer) == rank and tag == outer + "".join(map("".join, blocks))
        if not is_whole or set(filter(str.isupper, outer)) != {letter.upper() for _, letter in blocks}:
            raise ArgumentError(f"{tag!r} is not a layout of {rank} axes, as nchw, acdb and nChw16c are of 4")
        order = tuple(map(letters.index, outer.lower()))
        return cls(order, tuple((letters.index(letter), int(length)) for length, letter in blocks))

    @classmethod
    def channels_last(cls, rank: int) -> "Layout":
        return cls((0, *range(2, rank), 1)) if rank > 1 else cls.parse(None, rank)

    @classmethod
    def filters_last(cls, rank: int) -> "Layout":
        return cls((*range(2, rank), 1, 0)) if rank > 1 else cls.parse(None, rank)

    @property
    def is_row_major(self) -> bool:
        return self == Layout.parse(None, len(self.order))

    def block_of(self, axis: int) -> int:
        return math.prod(length for blocked, length in self.blocks if blocked == axis)

    def stored_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        outer = (shape[a] if self.block_of(a) == 1 else ceil_div(shape[a], self.block_of(a)) for a in self.order)
        return (*outer, *(length for _, length in self.blocks))

    def unpack(self, storage: Any, shape: Sequence[Any]) -> Any:
        """The logical tensor in an array's or a value's storage. Without blocks, it is a view."""
        split = storage.transpose(self._by_axis())
        if not self.blocks:
            return split
        return split.reshape(self._padded(shape))[tuple(slice(length) for length in shape)]

    def pack(self, x: Any) -> Any:
        """The storage of an array or a value, with zeros for padding."""
        if not self.blocks:
            return x.transpose(self.order)
        widths = [(0, padded - length) for padded, length in zip(self._padded(x.shape), x.shape, strict=True)]
        stored = self.stored_shape(x.shape)
        by_axis = self._by_axis()
        split = (pad(x, widths) if isinstance(x, Value) else np.pad(x, widths)).reshape([stored[a] for a in by_axis])
        return split.transpose(np.argsort(by_axis).tolist())

    def broadcasting(self, shape: Sequence[Any]) -> "Layout":
        """This layout for an operand of `shape`, whose axes of size 1 stay so."""
        return Layout(self.order, tuple((axis, 1 if shape[axis] == 1 else length) for axis, length in self.blocks))

    def occupied(self, shape: Sequence[Any]) -> Array | None:
        """True in storage except at padding, and of size 1 along the axes that have none; None if there is none."""
        padded = [a for a, n in enumerate(shape) if self.block_of(a) > 1 and n % self.block_of(a)]
        blocks = tuple((axis, length if axis in padded else 1) for axis, length in self.blocks)
        ones = np.ones([n if axis in padded else 1 for axis, n in enumerate(shape)], bool)
        return Layout(self.order, blocks).pack(ones) if padded else None

    def _padded(self, shape: Sequence[Any]) -> list[Any]:
        return [ceil_div(length, self.block_of(axis)) * self.block_of(axis) for axis, length in enumerate(shape)]

    def _by_axis(self) -> list[int]:
        """The axes of storage, sorted by the logical axis that each is a part of."""
        owners = [*self.order, *(axis for axis, _ in self.blocks)]
        return sorted(range(len(owners)), key=owners.__getitem__)

    def __str__(self) -> str:
        blocked = {axis for axis, _ in self.blocks}
        outer = (chr(ord("A" if axis in blocked else "a") + axis) for axis in self.order)
        return "".join([*outer, *(f"{length}{chr(ord('a') + axis)}" for axis, length in self.blocks)])
