"""Tree ensembles."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphexec.errors import ModelError
from graphexec.ir.dtypes import FLOAT32, FLOAT64, Array
from graphexec.ir.graph import Value
from graphexec.onnx.operators.ml.attributes import Attributes, take_typed, take_vector
from graphexec.onnx.operators.ml.forests import read_numbered, read_positional
from graphexec.onnx.operators.ml.scores import TRANSFORMS, as_rows, both_classes, classify, label_of
from graphexec.onnx.registry import operator
from graphexec.ops.trees import Aggregate, Forest, TreeEnsemble

# In the order of TreeEnsemble's codes
_AGGREGATES: dict[str, Aggregate] = {"AVERAGE": "mean", "SUM": "sum", "MIN": "min", "MAX": "max"}


def _scores(x: Value, forest: Forest, aggregate: str) -> Value:
    return TreeEnsemble(forest, _AGGREGATES[aggregate])(as_rows(x).astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32))


def _with_base(forest: Forest, base: Array) -> Forest:
    if len(base) not in (0, 1, len(forest.base)):
        raise ModelError(f"expected {len(forest.base)} base values, got {len(base)}")
    forest.base[:] = base if len(base) else 0
    return forest


def _regressor_tables(attributes: Attributes) -> Attributes:
    forest = read_numbered(attributes, "target", attributes.pop("n_targets", None))
    return {"forest": _with_base(forest, take_vector(attributes, "base_values", FLOAT64))}


@operator("ai.onnx.ml.TreeEnsembleRegressor", tables=_regressor_tables)
def tree_ensemble_regressor(
    x: Value, *, forest: Forest, aggregate_function: str = "SUM", post_transform: str = "NONE"
) -> Value:
    return TRANSFORMS[post_transform](_scores(x, forest, aggregate_function)).astype(FLOAT32)


def _classifier_tables(attributes: Attributes) -> Attributes:
    """With two classes, the votes are usually for the second, but filed under the first."""
    labels = take_typed(attributes, "classlabels")
    base = take_vector(attributes, "base_values", FLOAT64)
    forest = read_numbered(attributes, "class", len(labels))
    if len(labels) == 2 and not forest.votes.targets.any():
        forest = replace(forest, base=np.zeros(1))
        base = base[:1]
    return {"forest": _with_base(forest, base), "values": labels}


@operator("ai.onnx.ml.TreeEnsembleClassifier", tables=_classifier_tables)
def tree_ensemble_classifier(
    x: Value, *, forest: Forest, values: Array, post_transform: str = "NONE"
) -> tuple[Value, Value]:
    scores = _scores(x, forest, "SUM")
    if len(forest.base) == len(values):
        return classify(scores, values, post_transform)
    total = int(post_transform in ("NONE", "PROBIT") and (forest.votes.weights >= 0).all())  # 1 for a probability
    return label_of(scores[:, 0] > total / 2, values), both_classes(scores, post_transform, total)


def _ensemble_tables(attributes: Attributes) -> Attributes:
    return {"forest": read_positional(attributes, attributes.pop("n_targets", None))}


@operator("ai.onnx.ml.TreeEnsemble", tables=_ensemble_tables)
def tree_ensemble(x: Value, *, forest: Forest, aggregate_function: int = 1, post_transform: int = 0) -> Value:
    scores = _scores(x, forest, dict(enumerate(_AGGREGATES))[aggregate_function])
    return dict(enumerate(TRANSFORMS.values()))[post_transform](scores).astype(x.dtype)
