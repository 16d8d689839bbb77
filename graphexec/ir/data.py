"""The contents of a constant: held once, and computed only when something reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from graphexec.ir.dtypes import Array, DType, TensorType
from graphexec.ir.size import sample

if TYPE_CHECKING:
    from graphexec.ir.op import Op

SMALL = 1024  # elements; up to here contents are folded at once and compared by value
_DEEPEST_RECIPE = 6  # bounds the work of one read, since recipes are not cached


class Data:
    """Immutable contents that compare equal from plan to plan, so that plans can share what is packed from them.

    Folding an op over large data only records the recipe. Packed weights can take over as the one copy,
    through `keep_elsewhere`.
    """

    __slots__ = ("_array", "_depth", "_hash", "_key", "_read", "_recipe", "dtype", "shape")

    def __init__(self, array: Array) -> None:
        """Takes ownership of `array`: nothing may write to it afterwards."""
        by_value = array.size <= SMALL and not array.dtype.hasobject
        self._identify((array.dtype, array.shape, array.tobytes()) if by_value else object(), array.dtype, array.shape)
        self._array: Array | None = array

    def _identify(self, key: Hashable, dtype: DType, shape: tuple[int, ...]) -> None:
        self._key = key
        self._hash = hash(key)
        self.dtype = dtype
        self.shape = shape
        self._array = None
        self._depth = 0
        self._read: Callable[[], Array] | None = None
        self._recipe: tuple[Op, tuple[Data, ...]] | None = None

    @classmethod
    def folded(cls, op: Op, operands: tuple[Data, ...], result: TensorType) -> Data:
        """The result of a single-output op."""
        data = cls.__new__(cls)
        data._identify((op, operands), result.dtype, tuple(map(sample, result.shape)))
        data._recipe = (op, operands)
        data._depth = 1 + max((operand._depth for operand in operands), default=0)
        return cls(data.array()) if data.size <= SMALL or data._depth > _DEEPEST_RECIPE else data

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def recipe(self) -> tuple[Op, tuple[Data, ...]] | None:
        return self._recipe

    def array(self) -> Array:
        if (array := self._array) is not None:
            return array
        if self._recipe is None:
            assert self._read
            return self._read()
        op, operands = self._recipe
        return np.asarray(op.evaluate(*(operand.array() for operand in operands))[0], self.dtype)

    def keep_elsewhere(self, read: Callable[[], Array]) -> None:
        """Free the contents, which `read` can give back exactly."""
        if self._recipe is None:
            self._read = read
            self._array = None
            return
        op, operands = self._recipe
        shapes = [operand.shape for operand in operands]
        for index, operand in enumerate(operands):
            if operand.size > SMALL and (undo := op.inverse(shapes, index)):
                operand.keep_elsewhere(_composed(undo, read))

    def in_memory(self) -> Iterator[Data]:
        """The large constants behind this one that are held as arrays."""
        if self._recipe is not None:
            for operand in self._recipe[1]:
                yield from operand.in_memory()
        elif self._array is not None and self.size > SMALL and not self.dtype.hasobject:
            yield self

    def __reduce__(self) -> tuple[object, ...]:
        """The contents themselves, wherever they are kept."""
        return Data, (self.array(),)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key == other._key

    def __repr__(self) -> str:
        return repr(self.array().tolist()) if self.size <= 4 else f"<{self.dtype} of shape {self.shape}>"


class MappedData(Data):
    """Contents in a mapped file, which take no memory of the process's own."""

    __slots__ = ()

    def keep_elsewhere(self, read: Callable[[], Array]) -> None:
        pass

    def in_memory(self) -> Iterator[Data]:
        return iter(())


def _composed(undo: Callable[[Array], Array], read: Callable[[], Array]) -> Callable[[], Array]:
    return lambda: undo(read())
