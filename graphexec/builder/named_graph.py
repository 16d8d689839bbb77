"""A recording whose inputs, outputs and sizes have the names that a user gives them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphexec.builder import sizes
from graphexec.builder.recording import Recording
from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, TensorType, as_dtype
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Size
from graphexec.ops.operands import Operand, as_value


class NamedGraph(Recording):
    scope: sizes.NamedScope

    def __init__(self) -> None:
        super().__init__(sizes.NamedScope())

    def input(self, name: str, shape: Sequence[Dim | str | None], dtype: DTypeLike = FLOAT32) -> Value:
        """A size that varies is a name, which inputs may share, or None."""
        self._require_new(name)
        if isinstance(shape, str) or not isinstance(shape, Sequence):
            raise ShapeError(f'input "{name}": expected a sequence of sizes as the shape, got {shape!r}')
        declared = tuple(self._declared(name, axis, length) for axis, length in enumerate(shape))
        return self.add_input(name, TensorType(as_dtype(dtype), declared))

    def constant(self, contents: ArrayLike | Data, dtype: DTypeLike | None = None) -> Value:
        """A copy of an array, as a value."""
        if not isinstance(contents, Data) and np.asarray(contents).dtype.kind in "OSU":
            raise DTypeError(f"expected a value, a number or an array of numbers, got {type(contents).__name__}")
        return super().constant(contents, None if dtype is None else as_dtype(dtype))

    def output(self, name: str, value: Operand) -> None:
        self._require_new(name)
        value = as_value(self, value)
        if value.graph is not self:
            raise ArgumentError(f'output "{name}": the value belongs to another graph')
        self.outputs[name] = value

    def _require_new(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"expected a name, got {name!r}")
        if name in self.inputs or name in self.outputs:
            raise ArgumentError(f'the graph already has an {"input" if name in self.inputs else "output"} "{name}"')

    def _declared(self, name: str, axis: int, length: Dim | str | None) -> Dim:
        if length is None or isinstance(length, str):
            return self.scope.named(length or f"{name}[{axis}]")
        if isinstance(length, int | np.integer) and length >= 0:
            return int(length)
        if isinstance(length, Size) and length.scope is self.scope and _is_one_name(length):
            return length
        raise ShapeError(f'input "{name}": a size is a whole number, a name or None, got {length!r}')


def _is_one_name(length: Size) -> bool:
    return [str(symbol) for symbol in size.symbols(length)] == [str(length)]
