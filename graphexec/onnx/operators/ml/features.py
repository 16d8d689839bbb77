"""Operators that prepare features: scaling, imputing, selecting and encoding."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from graphexec._kernels.ml.objects import codes_of, texts_of
from graphexec.errors import DTypeError, ModelError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, is_float
from graphexec.ir.graph import Value
from graphexec.onnx.operators.ml.attributes import TEXT, Attributes, take_typed, take_vector
from graphexec.onnx.operators.ml.scores import as_rows
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops import reductions
from graphexec.ops.lookup import look_up
from graphexec.ops.movement import concatenate, pad_axis, take
from graphexec.ops.views import expand_dims, narrow, reshape

_MOST_COPIED_COLUMNS = 64  # up to here a one-hot row comes from a table, which stays in L1
_NO_STRING = "_Unused"
_LOWEST = float(np.finfo(FLOAT32).min)
_NORMS: dict[str, Callable[[Value], Value]] = {
    "MAX": lambda x: reductions.max(f.where(x > _LOWEST, x, _LOWEST), -1, keepdims=True),  # which passes over a NaN
    "L1": lambda x: reductions.sum(f.abs(x), -1, keepdims=True),
    "L2": lambda x: f.sqrt(reductions.sum(x * x, -1, keepdims=True)),
}


def _real(x: Value) -> Value:
    return x if x.dtype == FLOAT64 else x.astype(FLOAT32)


@operator("ai.onnx.ml.Scaler")
def scaler(x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    return reshape((_real(x) - offset) * scale, x.shape).astype(FLOAT32)


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    divisor = _NORMS[norm](_real(x))
    return (_real(x) / f.where(divisor == 0, 1, divisor)).astype(FLOAT32)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Value, *, threshold: float = 0) -> Value:
    return (_real(x) > threshold).astype(x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Value:
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    imputed = x.graph.constant(imputed_value_floats or imputed_value_int64s, x.dtype)
    return reshape(f.where(f.isnan(x) if np.isnan(replaced) else x == replaced, imputed, x), x.shape)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    x = as_rows(x) if x.ndim < 2 else x
    if indices.scalar is not None:  # a view
        return expand_dims(take(x, reshape(indices, ()), -1), -1)
    return take(x, reshape(indices, indices.size), -1)


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*inputs: Value, inputdimensions: Sequence[int]) -> Value:
    def fitted(x: Value, width: int) -> Value:
        kept = size.minimum(x.shape[1], width)
        return pad_axis(narrow(x, 1, 0, kept).astype(FLOAT32), 1, 0, width - kept)

    return concatenate([fitted(as_rows(x), width) for x, width in zip(inputs, inputdimensions, strict=True)], 1)


@operator("ai.onnx.ml.OneHotEncoder", tables=lambda attributes: {"keys": take_typed(attributes, "cats")})
def one_hot_encoder(x: Value, *, keys: Array, zeros: int = 1) -> Value:
    if len(keys) <= _MOST_COPIED_COLUMNS:
        return look_up(x.astype(INT64), keys, np.eye(len(keys) + bool(zeros), len(keys), dtype=FLOAT32))
    places = np.arange(len(keys) + bool(zeros), dtype=INT32)
    return (expand_dims(look_up(x.astype(INT64), keys, places), -1) == places[: len(keys)]).astype(FLOAT32)


def _encoder_tables(attributes: Attributes) -> Attributes:
    """The last of the values is the default."""
    keys = take_typed(attributes, "keys")
    values = take_typed(attributes, "values")
    if len(keys) != len(values):
        raise ModelError(f"expected a value for each of {len(keys)} keys, got {len(values)}")
    text = attributes.pop("default_string", _NO_STRING)
    real = attributes.pop("default_float", -0.0)
    whole = attributes.pop("default_int64", -1)
    attributes.setdefault("default_tensor", text if values.dtype == TEXT else real if is_float(values.dtype) else whole)
    return {"keys": keys, "values": np.append(values, take_vector(attributes, "default_tensor", values.dtype, 1))}


@operator("ai.onnx.ml.LabelEncoder", tables=_encoder_tables)
def label_encoder(x: Value, *, keys: Array, values: Array) -> Value:
    return look_up(x, keys, values)


def mapper_tables(attributes: Attributes) -> Attributes:
    texts = take_vector(attributes, "cats_strings", TEXT).tolist()
    codes = take_vector(attributes, "cats_int64s", INT64, len(texts)).tolist()
    return {"codes": dict(zip(texts, codes, strict=True)), "texts": dict(zip(codes, texts, strict=True))}


@operator(
    "ai.onnx.ml.CategoryMapper", on_host=True, fresh=True, tables=mapper_tables, gives_text=lambda _, reads: not reads
)
def category_mapper(
    x: Array, *, codes: dict[str, int], texts: dict[int, str], default_int64: int = -1, default_string: str = _NO_STRING
) -> Array:
    if x.dtype.hasobject:
        return codes_of(x, codes, default_int64)
    if x.dtype.kind != "i":
        raise DTypeError(f"expected strings or integers, got {x.dtype}")
    return texts_of(x, texts, default_string)
