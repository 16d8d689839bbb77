"""Checks a call's inputs against the model's, and brings them to the form that kernels read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphexec._kernels.runtime.dlpack import from_dlpack
from graphexec.errors import ArgumentError, DTypeError, OutOfMemoryError, ShapeError
from graphexec.ir.dtypes import Array, DType
from graphexec.ir.source import TensorInfo


def ordered(inputs: Sequence[TensorInfo], feeds: Mapping[str, Any]) -> list[Any]:
    names = [info.name for info in inputs]
    if type(feeds) is dict and feeds.keys() == set(names):
        return [feeds[name] for name in names]
    expected = ", ".join(f'"{name}"' for name in names) or "none"
    if not isinstance(feeds, Mapping):
        raise DTypeError(f"expected a dict of arrays by input name ({expected}), got {type(feeds).__name__}")
    for name in feeds.keys() - set(names):
        raise ArgumentError(f'the model has no input "{name}"; its inputs are {expected}')
    for info in inputs:
        if info.name not in feeds:
            raise ArgumentError(f'input "{info.name}" is missing: expected {_describe(info)}')
    return [feeds[name] for name in names]


def distinct_names(outputs: Iterable[str]) -> tuple[str, ...]:
    try:
        return (outputs,) if isinstance(outputs, str) else tuple(dict.fromkeys(outputs))
    except TypeError:
        raise ArgumentError(f"outputs is {outputs!r}; expected a list of names") from None


def examples(inputs: Sequence[TensorInfo], shapes: Mapping[str, Any]) -> dict[str, Any]:
    """Feeds of ones, for each shape that is given or that the model fixes. What is not a shape stays as it is."""
    if not isinstance(shapes, Mapping):
        raise DTypeError(f"expected a dict of shapes by input name, got {type(shapes).__name__}")
    feeds = dict(shapes)
    for info in inputs:
        shape = feeds.get(info.name, info.shape)
        if isinstance(shape, tuple | list) and all(isinstance(n, int | np.integer) for n in shape):
            try:
                feeds[info.name] = np.full(shape, "1" if info.dtype.hasobject else 1, info.dtype)
            except (TypeError, ValueError) as error:
                raise ShapeError(f'input "{info.name}": {tuple(shape)} is no shape: {error}') from None
            except MemoryError as error:
                raise OutOfMemoryError(f'input "{info.name}": {error}') from None
    return feeds


def converted(info: TensorInfo, value: Any) -> Array:
    """An aligned, C-contiguous array of the input's dtype. Only Python's own numbers change their type."""
    if type(value) is np.ndarray and value.dtype == info.dtype and value.flags.carray:
        return value
    try:
        array = _as_array(value, info.dtype)
        if array.dtype.newbyteorder("=") == info.dtype:
            return np.require(array, info.dtype, ["C", "A"])
        problem = f"got {array.dtype} of shape {array.shape}"
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        problem = f"but {error}"
    except MemoryError as error:
        raise OutOfMemoryError(f'input "{info.name}": {error}') from None
    raise DTypeError(f'input "{info.name}": expected {_describe(info)}, {problem}')


def _as_array(value: Any, dtype: DType) -> Array:
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return from_dlpack(value)
    array = np.asarray(value)
    is_integer = dtype.kind not in "fVc"
    is_untyped = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
    if not is_untyped or (array.size and array.dtype.kind not in ("biu" if is_integer else "biuf")):
        return array
    typed = array.astype(dtype)
    if is_integer and (typed != array).any():
        raise OverflowError(f"{array[typed != array][0]} does not fit")
    return typed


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
                expected = f'{_describe(info)} with {name} = {size} as in "{where}"'
                raise ShapeError(f'input "{info.name}": expected {expected}, got shape {shape}')


def _describe(info: TensorInfo) -> str:
    if info.shape is None:
        return str(info.dtype)
    sizes = ", ".join("?" if size is None else str(size) for size in info.shape)
    return f"{info.dtype} of shape ({sizes}{',' * (len(info.shape) == 1)})"
