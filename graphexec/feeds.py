"""Checks a call's inputs against the model's, and brings them to the form that kernels read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir.dtypes import Array
from graphexec.ir.source import TensorInfo


def ordered(inputs: Sequence[TensorInfo], feeds: Mapping[str, Any]) -> list[Any]:
    names = [info.name for info in inputs]
    expected = ", ".join(f'"{name}"' for name in names) or "none"
    if not isinstance(feeds, Mapping):
        raise DTypeError(f"expected a dict of arrays by input name ({expected}), got {type(feeds).__name__}")
    for name in feeds.keys() - set(names):
        raise ArgumentError(f'the model has no input "{name}"; its inputs are {expected}')
    for info in inputs:
        if info.name not in feeds:
            raise ArgumentError(f'input "{info.name}" is missing: expected {_describe(info)}')
    return [feeds[name] for name in names]


def converted(info: TensorInfo, value: Any) -> Array:
    """An aligned, C-contiguous array of the input's dtype. Only Python's own numbers change their type."""
    try:
        array = (
            np.asarray(value)
            if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__")
            else np.from_dlpack(value)
        )
        is_untyped = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
        if is_untyped and (not array.size or array.dtype.kind in ("biuf" if info.dtype.kind in "fV" else "biu")):
            array = np.array(value, info.dtype)
    except (ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise DTypeError(f'input "{info.name}": expected {_describe(info)}, but {error}') from None
    if array.dtype.newbyteorder("=") != info.dtype:
        raise DTypeError(f'input "{info.name}": expected {_describe(info)}, got {array.dtype} of shape {array.shape}')
    return np.require(array, info.dtype, "CA")


def check_shapes(inputs: Sequence[TensorInfo], shapes: Sequence[tuple[int, ...]]) -> None:
    for info, shape in zip(inputs, shapes, strict=True):
        if info.shape is not None and (
            len(shape) != len(info.shape)
            or any(isinstance(declared, int) and declared != n for declared, n in zip(info.shape, shape, strict=True))
        ):
            raise ShapeError(f'input "{info.name}": expected {_describe(info)}, got shape {shape}')


def check_named_sizes(inputs: Sequence[TensorInfo], shapes: Sequence[tuple[int, ...]]) -> None:
    """Files often give one name to sizes that may differ, so ask this only to explain a failure."""
    first: dict[str, tuple[int, str]] = {}
    for info, shape in zip(inputs, shapes, strict=True):
        for name, actual in zip(info.shape or (), shape, strict=False):
            if isinstance(name, str) and first.setdefault(name, (actual, info.name))[0] != actual:
                size, where = first[name]
                raise ShapeError(
                    f'input "{info.name}": expected {_describe(info)} with {name} = {size} as in "{where}", got shape {shape}'
                )


def _describe(info: TensorInfo) -> str:
    if info.shape is None:
        return str(info.dtype)
    sizes = ", ".join("?" if size is None else str(size) for size in info.shape)
    return f"{info.dtype} of shape ({sizes}{',' * (len(info.shape) == 1)})"
