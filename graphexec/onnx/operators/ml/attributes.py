"""Attributes as arrays. Each function removes what it reads, so that those which nothing reads are refused."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from graphexec.errors import ModelError
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, INT64, Array, DType

Attributes: TypeAlias = dict[str, Any]
TEXT: DType = np.dtype(object)
_LIST_DTYPES = {"strings": TEXT, "int64s": INT64, "ints": INT64, "floats": FLOAT32}


def take_vector(attributes: Attributes, name: str, dtype: DType, length: int | None = None) -> Array:
    """From a list or a tensor. One that is left out is empty."""
    given = attributes.pop(f"{name}_as_tensor", attributes.pop(name, ()))
    vector = np.array(given.array() if isinstance(given, Data) else given, dtype).ravel()
    if dtype == TEXT and not all(isinstance(element, str) for element in vector):
        raise ModelError(f"the attribute {name!r} is of the wrong type")
    if length not in (None, len(vector)):
        raise ModelError(f"expected {length} elements in {name!r}, got {len(vector)}")
    return vector


def take_typed(attributes: Attributes, stem: str) -> Array:
    """The one of STEM_strings, STEM_int64s, STEM_tensor and so on that has elements, in its own dtype."""
    dtypes = dict(_LIST_DTYPES)
    if isinstance(tensor := attributes.get(f"{stem}_tensor"), Data):
        dtypes["tensor"] = tensor.dtype
    names = {f"{stem}_{suffix}": dtype for suffix, dtype in dtypes.items() if f"{stem}_{suffix}" in attributes}
    vectors = [take_vector(attributes, name, dtype) for name, dtype in names.items()]
    if not vectors or sum(len(vector) > 0 for vector in vectors) > 1:
        raise ModelError(f"expected one attribute whose name begins with {stem}_, got {len(vectors)}")
    return max(vectors, key=len)
