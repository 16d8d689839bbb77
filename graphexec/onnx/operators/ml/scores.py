"""What the regressors and classifiers share: rows of features, transforms of scores, and labels."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, INT64, Array
from graphexec.ir.graph import Value
from graphexec.ops import formulas as f
from graphexec.ops.movement import concatenate, take
from graphexec.ops.norms import softmax
from graphexec.ops.ordering import argmax
from graphexec.ops.views import reshape


def as_rows(x: Value) -> Value:
    """A vector is one row."""
    if x.ndim == 0:
        raise ShapeError("expected rows of features, got a scalar")
    return reshape(x, (x.shape[0], size.product(x.shape[1:])) if x.ndim > 1 else (1, x.size))


def weights_for(x: Value, weights: Array, count: int) -> Array:
    """A flat attribute as `count` rows that are as long as those of `x`."""
    if count < 1 or len(weights) % count or not size.equal(x.shape[1], len(weights) // count):
        raise ShapeError(f"{len(weights)} coefficients in {count} rows do not fit features of shape {x.shape}")
    return weights.reshape(count, -1)


def _softmax_of_nonzero(scores: Value) -> Value:
    return softmax(f.where(f.abs(scores) > 1e-7, scores, -np.inf))


def _probit(p: Value) -> Value:
    """By Winitzki's approximation of the inverse of erf, to 2e-3, which both ONNX's reference and ONNX Runtime use."""
    centred = 2 * p - 1
    a = 0.147
    logarithm = f.log((1 - centred) * (1 + centred))
    middle = 2 / (math.pi * a) + logarithm / 2
    return f.sign(centred) * f.sqrt(2 * (f.sqrt(middle * middle - logarithm / a) - middle))


# In the order of TreeEnsemble's codes
TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": softmax,
    "LOGISTIC": f.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def label_of(index: Value, labels: Array) -> Value:
    return index.astype(INT64) if np.array_equal(labels, np.arange(len(labels))) else take(labels, index.astype(INT64))


def classify(scores: Value, labels: Array, post_transform: str) -> tuple[Value, Value]:
    """The best label of each row, and the transformed scores."""
    if not size.equal(scores.shape[1], len(labels)):
        raise ShapeError(f"expected {scores.shape[1]} class labels, got {len(labels)}")
    return label_of(argmax(scores, 1), labels), TRANSFORMS[post_transform](scores).astype(FLOAT32)


def both_classes(score: Value, post_transform: str, total: int) -> Value:
    """Two columns from that of the second class. Before the transform, they add up to `total`."""
    return TRANSFORMS[post_transform](concatenate([total - score, score], 1)).astype(FLOAT32)
