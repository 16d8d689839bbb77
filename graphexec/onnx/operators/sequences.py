"""Sequences, which are lists of arrays, and optionals, which are None or what they hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir.dtypes import INT64, Array
from graphexec.onnx.registry import operator
from graphexec.ops.movement import out_of_range


def _position(position: Array | None, sequence: list[Array], last: int) -> int:
    index: int = last if position is None else position.item()
    if not -len(sequence) <= index <= last or not (sequence or last == 0):
        raise out_of_range(index, len(sequence))
    return index + len(sequence) if index < 0 else index


@operator("SequenceEmpty", on_host=True)
def sequence_empty(*, dtype: int = 1) -> list[Array]:
    return []


@operator("SequenceConstruct", on_host=True)
def sequence_construct(*arrays: Array) -> list[Array]:
    return list(arrays)


@operator("SequenceLength", on_host=True)
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), INT64)


@operator("SequenceAt", on_host=True)
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_position(position, sequence, len(sequence) - 1)]


@operator("SequenceInsert", on_host=True)
def sequence_insert(sequence: list[Array], array: Array, position: Array | None = None) -> list[Array]:
    result = sequence.copy()
    result.insert(_position(position, sequence, len(sequence)), array)
    return result


@operator("SequenceErase", on_host=True)
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    result = sequence.copy()
    del result[_position(position, sequence, len(sequence) - 1)]
    return result


@operator("SplitToSequence", on_host=True)
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    length = x.shape[axis]
    if split is None or split.ndim == 0:
        step = 1 if split is None else split.item()
        parts = np.split(x, range(step, length, step), axis) if length else []
        return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]
    if split.sum() != length or (split < 0).any():
        raise ShapeError(f"cannot split an axis of size {length} into {split.tolist()}")
    return np.split(x, np.cumsum(split), axis)[:-1]


@operator("ConcatFromSequence", on_host=True)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@operator("Optional", on_host=True)
def optional(element: Any = None, *, type: object = None) -> Any:
    return element


@operator("OptionalHasElement", on_host=True)
def optional_has_element(element: Any = None) -> Array:
    return np.array(element is not None)


@operator("OptionalGetElement", on_host=True)
def optional_get_element(element: Any) -> Any:
    if element is None:
        raise ShapeError("the optional is empty")
    return element
