"""Where a value lives: a buffer, and strides into it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from graphexec.ir.dtypes import DType, TensorType
from graphexec.ir.size import Dim, Shape, product, sample
from graphexec.ops.views import View


@dataclass(eq=False)
class Buffer:
    nbytes: Dim
    home: Literal["arena", "input", "output", "resource"] = "arena"
    index: int = 0  # among the inputs or the outputs
    resource: Any = None  # the device's memory, which outlives the plan
    may_replace: Buffer | None = None  # a buffer that the step which makes this one can overwrite as it reads


class Tensor(NamedTuple):
    """The offset and the strides count elements."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @classmethod
    def dense(cls, buffer: Buffer, type_: TensorType, order: Sequence[int] | None = None) -> Tensor:
        """`order` lists the axes from the outermost in memory to the innermost."""
        strides: list[Dim] = [0] * len(type_.shape)
        stride: Dim = 1
        for axis in reversed(range(len(strides)) if order is None else order):
            strides[axis], stride = stride, stride * type_.shape[axis]
        return cls(buffer, type_.dtype, type_.shape, tuple(strides))

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def is_dense(self) -> bool:
        """Contiguous and row-major."""
        shape, (strides,) = merge_axes(self.shape, [self.strides])
        return not shape or strides == (1,)

    @property
    def memory_order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(sample(self.strides[axis])))

    @property
    def has_contiguous_rows(self) -> bool:
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    def may_replace(self, other: Tensor) -> None:
        """Note that the step which makes this can overwrite `other` as it reads. A part of a buffer never does."""
        if self.buffer.nbytes == self.type.nbytes:
            self.buffer.may_replace = other.buffer

    def view(self, op: View) -> Tensor:
        offset = self.offset + sum(start * stride for start, stride in zip(op.starts, self.strides, strict=True))
        strides = tuple(0 if walk.source is None else self.strides[walk.source] * walk.step for walk in op.walks)
        return Tensor(self.buffer, self.dtype, tuple(walk.length for walk in op.walks), strides, offset)

    def narrow(self, axis: int, start: Dim, length: Dim) -> Tensor:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self._replace(shape=shape, offset=self.offset + start * self.strides[axis])

    def split(self, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
        starts = itertools.accumulate(lengths, initial=0)
        return [self.narrow(axis, start, length) for start, length in zip(starts, lengths, strict=False)]

    def transpose(self, order: Sequence[int]) -> Tensor:
        return self._replace(shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def broadcast_to(self, shape: Shape) -> Tensor:
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + tuple(own))

    def reshape(self, shape: Shape) -> Tensor | None:
        """None if strides cannot express it."""
        lengths, (steps,) = merge_axes(self.shape, [self.strides])
        runs = list(zip(lengths, steps, strict=True)) or [(1, 1)]
        strides: list[Dim] = []
        covered: Dim = 1
        for length in reversed(shape):
            if covered == runs[-1][0] and len(runs) > 1:
                runs.pop()
                covered = 1
            strides.append(runs[-1][1] * covered)
            covered = covered * length
        return self._replace(shape=shape, strides=tuple(reversed(strides))) if len(runs) == 1 else None

    def as_matrix(self) -> Tensor | None:
        """With all axes but the last as one, if they have one stride."""
        return self.reshape((product(self.shape[:-1]), self.shape[-1] if self.shape else 1))


def merge_axes(shape: Shape, operands: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes that walk every operand's strides in the same order as `shape` does."""
    lengths: list[Dim] = []
    merged: list[tuple[Dim, ...]] = []
    for length, strides in zip(shape, zip(*operands, strict=True), strict=True):
        if length == 1:
            continue
        if merged and all(outer == inner * length for outer, inner in zip(merged[-1], strides, strict=True)):
            lengths[-1] = lengths[-1] * length
            merged[-1] = strides
        else:
            lengths.append(length)
            merged.append(strides)
    return tuple(lengths), [tuple(strides[index] for strides in merged) for index in range(len(operands))]
