"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

from graphexec.ir.dtypes import FLOAT32, Array
from graphexec.ir.graph import Value
from graphexec.onnx.operators.ml.attributes import Attributes, take_typed, take_vector
from graphexec.onnx.operators.ml.scores import TRANSFORMS, as_rows, both_classes, classify, label_of, weights_for
from graphexec.onnx.registry import operator


def affine(x: Value, coefficients: Array, intercepts: Sequence[float], count: int) -> Value:
    x = as_rows(x).astype(FLOAT32)
    if isinstance(x.shape[1], int):  # ONNX Runtime ignores any surplus, and its own example has one
        coefficients = coefficients[: count * x.shape[1]]
    scores = x @ weights_for(x, coefficients, count).T
    return scores + x.graph.constant(intercepts, FLOAT32) if intercepts else scores


def _regressor_tables(attributes: Attributes) -> Attributes:
    return {"coefficients": take_vector(attributes, "coefficients", FLOAT32)}


def _classifier_tables(attributes: Attributes) -> Attributes:
    return _regressor_tables(attributes) | {"values": take_typed(attributes, "classlabels")}


@operator("ai.onnx.ml.LinearRegressor", tables=_regressor_tables)
def linear_regressor(
    x: Value, *, coefficients: Array, intercepts: Sequence[float] = (), targets: int = 1, post_transform: str = "NONE"
) -> Value:
    return TRANSFORMS[post_transform](affine(x, coefficients, intercepts, targets))


@operator("ai.onnx.ml.LinearClassifier", tables=_classifier_tables)
def linear_classifier(
    x: Value,
    *,
    coefficients: Array,
    values: Array,
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    scores = affine(x, coefficients, intercepts, len(intercepts) or len(values))
    if scores.shape[1] == 1 and len(values) == 2:
        return label_of(scores[:, 0] > 0, values), both_classes(scores, post_transform, int(post_transform == "NONE"))
    return classify(scores, values, post_transform)
