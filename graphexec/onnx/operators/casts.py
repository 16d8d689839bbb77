"""Conversions between element types."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphexec.errors import DTypeError
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType, is_float, is_integer
from graphexec.ir.graph import Value
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.ratios import as_sizes
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops.functional.arithmetic import clip
from graphexec.ops.quantised import limits


@operator("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(x, dtype_of(to), saturate, round_mode)


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(x, like.dtype, saturate, round_mode)


@operator("BitCast", on_host=True)
def bit_cast(x: Array, *, to: int) -> Array:
    if dtype_of(to).itemsize != x.itemsize or x.dtype.hasobject or dtype_of(to).hasobject:
        raise DTypeError(f"cannot read the bits of {x.dtype} as {dtype_of(to)}")
    return x.view(dtype_of(to))


def _converted(x: Value, dtype: DType, saturate: int, round_mode: str) -> Value:
    if x.dtype == dtype:
        return x
    if x.data and (x.dtype.hasobject or dtype.hasobject):  # a node that meets strings is traced on constants
        convert = _spelt if dtype.hasobject else _parsed_integer if is_integer(dtype) else float
        x = x.graph.constant(np.frompyfunc(convert, 1, 1)(x.data.array()), dtype if is_integer(dtype) else None)
        return x if x.dtype == dtype else _converted(x.astype(FLOAT64), dtype, saturate, round_mode)
    if dtype.kind == "b" and x.elements is not None:
        return f.not_equal(x, 0)
    if dtype in (INT32, INT64) and is_float(x.dtype) and not x.data and (sizes := as_sizes(x, dtype)) is not None:
        return sizes
    if x.dtype.kind == "V" or x.dtype.name == "float8_e5m2":  # NumPy cannot go from one small type to another
        x = x.astype(FLOAT32 if is_float(x.dtype) else INT64)
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x.astype(FLOAT64), saturate, round_mode).astype(dtype)
    if saturate and is_float(dtype) and dtype.itemsize == 1:
        x = clip(x if x.dtype == FLOAT64 else x.astype(FLOAT32), *limits(dtype))
    return x.astype(dtype)


def _power_of_two(x: Value, saturate: int, round_mode: str) -> Value:
    lowest, highest = 2.0**-127, 2.0**127
    bounded = clip(f.abs(x), lowest, highest)
    nearest = 2.0 ** f.rint(f.log(bounded) / np.log(2))
    below = f.where(nearest > bounded, nearest / 2, nearest)
    rises = {"up": bounded > below, "nearest": bounded >= below * 1.5, "down": bounded < 0}[round_mode]
    result = f.where(rises, below * 2, below)
    return result if saturate else f.where(bounded == f.abs(x), result, np.nan)


def _parsed_integer(text: str) -> int:
    return int(text) if text.strip().lstrip("+-").isdecimal() else int(float(text))


def _spelt(number: Any) -> str:
    if not isinstance(number, float):
        return str(int(number))
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(str(number), f"{number:.8g}")
