"""Spells plain data as JSON, for `decoding` to read. Anything but a number, a string or a list is `{kind: parts}`."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from graphexec.ir.data import Data
from graphexec.ir.dtypes import Array, as_dtype
from graphexec.ir.size import Size, sample
from graphexec.ops.elementwise import FORMULAS, Formula
from graphexec.support.record import Record

Locate = Callable[[Array], list[Any]]  # stores an array, and gives the name of its file and its offset there


class Unsaveable(Exception):
    """Something is not plain data, such as an op that holds a random number generator."""


class Encoder:
    def __init__(self, locate: Locate) -> None:
        self._locate = locate
        self._numbers: dict[Data | Size, int] = {}

    def __call__(self, item: Any) -> Any:
        try:
            return self._encode(item)
        except RecursionError:
            raise Unsaveable from None

    def _encode(self, item: Any) -> Any:
        kind = type(item)
        if item is None or kind in (bool, int, float, str):
            return item
        if kind is list:
            return list(map(self._encode, item))
        if kind is tuple:
            return {"tuple": list(map(self._encode, item))}
        if kind is dict:
            return {"dict": [list(map(self._encode, item)), list(map(self._encode, item.values()))]}
        if kind is range:
            return {"range": [item.start, item.stop, item.step]}
        if kind is bytes:
            return {"bytes": [self._encode(np.frombuffer(item, np.uint8))]}
        if isinstance(item, np.ndarray):
            return self._array(item)
        if isinstance(item, np.generic):
            return {"scalar": [self._array(np.asarray(item))]}
        if isinstance(item, np.dtype) and item.isnative and item.fields is None and item.kind not in "SU":
            return {"dtype": ["object_" if item.hasobject else as_dtype(item.name).name]}
        if isinstance(item, Size):  # a NumPy step needs only to tell its sizes apart
            return {"size": [self._numbers.setdefault(item, len(self._numbers)), sample(item)]}
        if isinstance(item, Data):
            if item in self._numbers:
                return {"data": [self._numbers[item]]}
            return {"data": [self._numbers.setdefault(item, len(self._numbers)), self._array(item.array())]}
        if isinstance(item, Formula) and FORMULAS.get(item.name) is item:
            return {"formula": [item.name]}
        return self._record(item)

    def _array(self, array: Array) -> Any:
        if array.dtype.hasobject:
            return {"objects": [list(array.shape), list(map(self._encode, array.flat))]}
        return {"array": [self._encode(array.dtype), list(array.shape), self._locate(array)]}

    def _record(self, item: Any) -> Any:
        kind = type(item)
        if not kind.__module__.startswith("graphexec.") or kind.__qualname__ != kind.__name__:
            raise Unsaveable
        if isinstance(item, enum.Enum):
            fields = [item.value]
        elif isinstance(item, tuple):
            fields = list(item)
        elif isinstance(item, Record):
            fields = list(item.field_values)
        elif hasattr(item, "plain_fields"):
            fields = item.plain_fields()
        elif dataclasses.is_dataclass(item) and not any(field.kw_only for field in dataclasses.fields(item)):
            fields = [getattr(item, field.name) for field in dataclasses.fields(item) if field.init]
        else:
            raise Unsaveable
        return {"record": [kind.__module__, kind.__name__, *map(self._encode, fields)]}
