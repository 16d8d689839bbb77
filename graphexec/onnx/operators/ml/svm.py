"""Support vector machines, as libsvm stores them, and distances between rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from graphexec.errors import ModelError
from graphexec.ir.dtypes import FLOAT32, FLOAT64, Array
from graphexec.ir.graph import Value
from graphexec.onnx.operators.ml.attributes import Attributes, take_typed, take_vector
from graphexec.onnx.operators.ml.linear import affine
from graphexec.onnx.operators.ml.scores import TRANSFORMS, as_rows, both_classes, classify, label_of, weights_for
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops import reductions
from graphexec.ops.coupling import PairwiseCoupling
from graphexec.ops.functional.arithmetic import clip
from graphexec.ops.movement import concatenate, take
from graphexec.ops.ordering import argmax
from graphexec.ops.views import expand_dims

# Of gamma * |v|^2 for centred vectors. As a product, an exponent is off by about 1e-7 times that.
_MOST_CANCELLATION = 32
_LEAST_CHANCE = 1e-7  # as in libsvm


@operator("com.microsoft.CDist")
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    differences = expand_dims(a, 2) - b.T
    squares = reductions.sum(differences * differences, 1)
    return f.sqrt(squares) if {"sqeuclidean": False, "euclidean": True}[metric] else squares


def _radial(x: Value, vectors: Array, gamma: float) -> Value:
    centre = vectors.mean(0)
    centred = (vectors - centre).astype(FLOAT64)
    exponents = gamma * (centred**2).sum(1)
    if not 0 <= exponents.max() <= _MOST_CANCELLATION:
        return f.exp(-gamma * distances(x, x.graph.constant(vectors)))
    x = x - centre
    own = gamma * reductions.sum(x * x, 1, keepdims=True)
    near = f.exp(x @ (2 * gamma * centred.T).astype(FLOAT32) - exponents - own)
    return f.where(own == np.inf, 0, near)  # the product would make NaN of an infinite feature


def _similarities(x: Value, support_vectors: Array, count: int, kind: str, parameters: Sequence[float]) -> Value:
    """The kernel function of each row with each support vector."""
    x = as_rows(x).astype(FLOAT32)
    vectors = weights_for(x, support_vectors, count)
    gamma, offset, degree = parameters or (0, 0, 0)
    if kind == "RBF":
        return _radial(x, vectors, gamma)
    products = x @ vectors.T
    if kind == "LINEAR":
        return products
    shifted = products * gamma + offset
    return {"POLY": shifted**degree, "SIGMOID": f.tanh(shifted)}[kind]


def _regressor_tables(attributes: Attributes) -> Attributes:
    return {name: take_vector(attributes, name, FLOAT32) for name in ("coefficients", "support_vectors")}


def _classifier_tables(attributes: Attributes) -> Attributes:
    return _regressor_tables(attributes) | {"values": take_typed(attributes, "classlabels")}


@operator("ai.onnx.ml.SVMRegressor", tables=_regressor_tables)
def svm_regressor(
    x: Value,
    *,
    coefficients: Array,
    support_vectors: Array,
    rho: Sequence[float],
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    if n_supports:
        x = _similarities(x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = affine(x, coefficients, rho[:1], 1)
    return f.where(scores > 0, 1.0, -1.0).astype(FLOAT32) if one_class else TRANSFORMS[post_transform](scores)


@operator("ai.onnx.ml.SVMClassifier", tables=_classifier_tables)
def svm_classifier(
    x: Value,
    *,
    coefficients: Array,
    support_vectors: Array,
    values: Array,
    rho: Sequence[float],
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    classes = len(values)
    if not any(vectors_per_class):
        return classify(affine(x, coefficients, rho[:1], classes), values, post_transform)
    if len(vectors_per_class) != classes or min(vectors_per_class) < 0 or 2 * len(rho) != classes * (classes - 1):
        raise ModelError(f"expected a count of vectors for each of {classes} classes, and a rho for each pair")
    similarities = _similarities(x, support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    margins = _margins(similarities, weights_for(similarities, coefficients, classes - 1), vectors_per_class) + rho
    label = label_of(_most_wins(margins > 0, classes), values)
    if prob_a:
        chances = clip(f.sigmoid(-(margins * prob_a + prob_b)), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return label, TRANSFORMS[post_transform](PairwiseCoupling(classes)(chances))
    return label, both_classes(margins, post_transform, 0) if classes == 2 else TRANSFORMS[post_transform](margins)


def _margins(similarities: Value, coefficients: Array, counts: Sequence[int]) -> Value:
    """For each pair of classes. A vector has a coefficient against each class but its own."""
    if len(counts) == 2:
        return similarities @ coefficients.T
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
    shares = concatenate([similarities[:, start:end] @ coefficients[:, start:end].T for start, end in bounds], 1)
    first, second = np.triu_indices(len(counts), 1)
    opponents = len(counts) - 1
    return take(shares, first * opponents + second - 1, 1) + take(shares, second * opponents + first, 1)


def _most_wins(first_wins: Value, classes: int) -> Value:
    if classes == 2:
        return ~first_wins[:, 0]
    sides = np.concatenate(np.triu_indices(classes, 1))
    contests = np.argsort(sides, kind="stable").reshape(classes, classes - 1)
    wins = concatenate([first_wins.astype(FLOAT32), 1 - first_wins.astype(FLOAT32)], 1)
    return argmax(reductions.sum(take(wins, contests, 1), 2), 1)
