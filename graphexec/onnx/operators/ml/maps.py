"""Maps, which are dicts."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphexec._kernels.ml.objects import zip_rows
from graphexec.errors import DTypeError, ShapeError
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from graphexec.ir.source import TensorInfo
from graphexec.onnx.operators.ml.attributes import TEXT, Attributes, take_typed
from graphexec.onnx.registry import operator

_KINDS: dict[str, tuple[type, ...]] = {"O": (str,), "i": (int, np.integer), "f": (float, int, np.floating, np.integer)}


class TypedMap(dict[Any, Any]):
    """An input, which knows the declared type of its values."""

    dtype: DType


def typed_map(info: TensorInfo, has_text_keys: bool, value: Any) -> TypedMap:
    """A feed for a map. As in ONNX Runtime, it may come in a list of one."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not isinstance(value, Mapping):
        raise DTypeError(f'input "{info.name}": expected a dict, got {type(value).__name__}')
    keys = _KINDS["O" if has_text_keys else "i"]
    for part, items, allowed in (
        ("keys", value, keys),
        ("values", value.values(), _KINDS.get(info.dtype.kind, _KINDS["f"])),
    ):
        for type_ in set(map(type, items)):
            if not issubclass(type_, allowed):
                raise DTypeError(f'input "{info.name}": expected {allowed[0].__name__} {part}, got {type_.__name__}')
    typed = TypedMap(value)
    typed.dtype = info.dtype
    return typed


def _labels(attributes: Attributes) -> Attributes:
    return {"labels": take_typed(attributes, "classlabels").tolist()}


@operator("ai.onnx.ml.ZipMap", on_host=True, fresh=True, tables=_labels)
def zip_map(x: Array, *, labels: list[Any]) -> list[dict[Any, float]]:
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
        raise ShapeError(f"expected rows of {len(labels)} scores, got shape {x.shape}")
    return zip_rows(labels, x)


@operator("ai.onnx.ml.DictVectorizer", on_host=True, fresh=True)
def dict_vectorizer(
    x: TypedMap, *, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()
) -> Array:
    vocabulary = string_vocabulary or int64_vocabulary
    found = map(x.get, vocabulary, itertools.repeat("" if x.dtype.hasobject else 0))
    return np.fromiter(found, x.dtype, len(vocabulary))[None]


@operator("ai.onnx.ml.CastMap", on_host=True, gives_text=lambda node, _: node.attributes.get("cast_to") == "TO_STRING")
def cast_map(x: TypedMap, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Array:
    dtype = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": TEXT}[cast_to]
    keys = range(max_map) if {"DENSE": False, "SPARSE": True}[map_form] else sorted(x)
    result = np.full(len(keys), "0.f" if dtype == TEXT else 0, dtype)  # ONNX Runtime's spelling of the padding
    places = [place for place, key in enumerate(keys) if key in x]
    result[places] = [_cast(x[keys[place]], x.dtype, dtype) for place in places]
    return result[None]


def _cast(value: Any, source: DType, target: DType) -> Any:
    if source == target == TEXT:
        return value
    if source == TEXT:
        return int(value) if target == INT64 and value.strip("+- ").isdecimal() else float(value)
    number = np.array(value, source).astype(FLOAT64).item()
    return f"{number:f}" if target == TEXT else number
