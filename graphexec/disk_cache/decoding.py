"""Reads what `encoding` spelt. Unlike pickle it can build only arrays and graphexec's own records."""

import enum
import functools
import importlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from graphexec.ir.data import SMALL, Data, MappedData
from graphexec.ir.dtypes import Array, DType, as_dtype
from graphexec.ir.size import Scope
from graphexec.support.record import Record


def decode(text: bytes, memory_of: Callable[[str], Array]) -> Any:
    """`memory_of` gives a file's bytes, by its name."""
    scope = Scope()
    constants: dict[int, Data] = {}

    def array(dtype: DType, shape: list[int], place: list[Any]) -> Array:
        return np.ndarray(shape, dtype, memory_of(place[0]), place[1])

    def data(number: int, contents: Array | None = None) -> Data:
        if contents is not None:
            constants[number] = MappedData(contents) if contents.size > SMALL else Data(contents.copy())
        return constants[number]

    builders: dict[str, Callable[..., Any]] = {
        "tuple": lambda *items: items,
        "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
        "range": range,
        "bytes": lambda contents: contents.tobytes(),
        "array": array,
        "objects": lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
        "scalar": lambda contents: contents[()],
        "dtype": as_dtype,
        "size": lambda number, sample: scope.symbol(str(number), sample),
        "data": data,
        "formula": lambda name: importlib.import_module("graphexec.ops.elementwise").FORMULAS[name],
        "record": lambda module, name, *fields: _record_class(module, name)(*fields),
    }

    def build(pairs: list[tuple[str, Any]]) -> Any:
        return builders[pairs[0][0]](*pairs[0][1])

    return json.loads(text, object_pairs_hook=build)


@functools.cache
def _record_class(module: str, name: str) -> Any:
    found = getattr(importlib.import_module(module), name) if module.startswith("graphexec.") else None
    if isinstance(found, type) and found.__module__ == module:
        is_plain = hasattr(found, "__dataclass_fields__") or hasattr(found, "plain_fields")
        if is_plain or issubclass(found, Record | tuple | enum.Enum):
            return found
    raise ValueError(f"{module}.{name} is not a record")
