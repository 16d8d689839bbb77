"""What an op is, and the ops that values start from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from graphexec.ir.data import Data
from graphexec.ir.dtypes import Array, DType, TensorType
from graphexec.ir.size import Dim, Size
from graphexec.support.record import Record

if TYPE_CHECKING:
    from graphexec.ir.graph import Value


class Op(Record):
    """An operation. Its fields are its attributes, so equality, CSE and printing come free.

    A basic op defines `reference`. A composite op defines `expand`, which gives it its reference, its
    fallback and its gradient. Each returns one result, or a tuple if the op has several.
    """

    folds: ClassVar[bool] = True  # whether constant inputs give a constant result
    moves_elements: ClassVar[bool] = False  # whether `reference` works on arrays of symbolic sizes as it is
    takes_post_ops: ClassVar[bool] = False  # whether it can be the head of a `Fused`

    if TYPE_CHECKING:  # each op names its own operands
        infer: ClassVar[Callable[..., TensorType | tuple[TensorType, ...]]]
        reference: ClassVar[Callable[..., Any]]
        expand: ClassVar[Callable[..., Any]]

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def is_composite(self) -> bool:
        return hasattr(self, "expand")

    def __call__(self, *inputs: Value) -> Value:
        """Apply a single-output op, in the graph of its inputs."""
        return inputs[0].graph.apply(self, inputs)[0]

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        """The results in NumPy."""
        if self.is_composite:
            from graphexec.ir.evaluate import evaluate_expansion  # which is built on Op

            return evaluate_expansion(self, arrays)
        with np.errstate(all="ignore"):
            return tuple(map(np.asarray, as_tuple(self.reference(*arrays))))

    def fold_sizes(self, *elements: Array) -> Array | None:
        """The result for object arrays of sizes, where it can be told."""
        return np.asarray(self.reference(*elements), object) if self.moves_elements else None

    def inverse(self, shapes: Sequence[tuple[int, ...]], index: int) -> Callable[[Array], Array] | None:
        """A function from the result back to operand `index`, if the op loses none of it."""
        return None

    def permuted(self, order: tuple[int, ...]) -> Op | None:
        """An op such that `self(x.transpose(order), *others)` is `op(x, *others).transpose(order)`, if there is one."""
        return None

    def map_sizes(self, function: Callable[[Size], Dim]) -> Self:
        """This op with `function` applied to each symbolic size among its attributes."""
        return self if self.is_static else _map_sizes(self, function)

    @cached_property
    def is_static(self) -> bool:
        return not _holds_size(self)


def _holds_size(item: Op | tuple[Any, ...]) -> bool:
    for part in item if isinstance(item, tuple) else item.field_values:
        if type(part) is Size or (type(part) is not int and isinstance(part, (tuple, Op)) and _holds_size(part)):
            return True
    return False


def _map_sizes(item: Any, function: Callable[[Size], Dim]) -> Any:
    """Returns `item` itself where nothing changes."""
    if isinstance(item, Size):
        mapped = function(item)
        return item if mapped == item else mapped
    if isinstance(item, tuple):
        parts = [part if type(part) is int else _map_sizes(part, function) for part in item]
        if all(new is old for new, old in zip(parts, item, strict=True)):
            return item
        return item._make(parts) if hasattr(item, "_make") else tuple(parts)
    if isinstance(item, Op):
        values = _map_sizes(item.field_values, function)
        return item if values is item.field_values else item.replace(**dict(zip(item.field_names, values, strict=True)))
    return item


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if type(results) is tuple else (results,)


class Input(Op):
    label: str
    type: TensorType
    folds = False

    def infer(self) -> TensorType:
        return self.type


class Constant(Op):
    data: Data
    folds = False
    is_static = True

    def infer(self) -> TensorType:
        return TensorType(self.data.dtype, self.data.shape)

    def reference(self) -> Array:
        return self.data.array()


class Sizes(Op):
    """A small integer tensor whose elements are sizes, so that arithmetic on shapes folds away."""

    elements: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def reference(self) -> Array:
        return np.array(self.elements, np.int64).astype(self.dtype).reshape(self.shape)
