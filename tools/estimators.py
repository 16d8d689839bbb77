"""Classical models, trained on made-up data and converted to ONNX.

They need skl2onnx; the last few need onnxmltools with lightgbm or xgboost too.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import skl2onnx
from onnx import ModelProto
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.feature_extraction import FeatureHasher, text
from sklearn.pipeline import make_pipeline

Case = tuple[ModelProto, dict[str, Any]]  # a model, and as many new rows as it was trained on


class Samples(NamedTuple):
    x: Any
    y: Any
    unseen: Any


def samples(rows: int, target: str, holes: bool = False, categories: int = 0) -> Samples:
    """20 features, of which the first `categories` are whole numbers."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2 * rows, 20), np.float32)
    x[:, :categories] = rng.integers(0, 12, (2 * rows, categories))
    y = np.sin(7 * x[:, :categories]).sum(1) * 3 + x[:, 3:8].sum(1) + x[:, 8] * x[:, 9] + rng.standard_normal(2 * rows)
    x[(rng.random(x.shape) < 0.1) & holes] = np.nan
    classes = np.digitize(y, [-1.5, 0, 1.5])
    targets = {"number": y, "two": (y > 0).astype(int), "four": classes, "names": np.array(list("abcd"))[classes]}
    return Samples(x[:rows], targets[target][:rows], x[rows:])


def numeric(estimator: Any, target: str, rows: int, holes: bool = False) -> Case:
    x, y, unseen = samples(rows, target, holes)
    model = skl2onnx.to_onnx(clone(estimator).fit(x, y), x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    return model, {"X": unseen}


def categorical(encoder: Any, estimator: Any, rows: int) -> Case:
    x, y, unseen = samples(rows, "two", categories=3)
    columns = compose.make_column_transformer((encoder, [0, 1, 2]), (preprocessing.StandardScaler(), [3, 4, 5]))

    def named(numbers: Any) -> Any:
        return numbers[:, :3].astype(str).astype(object)

    trained = clone(make_pipeline(columns, estimator)).fit(np.hstack([named(x), x[:, 3:6]]), y)
    types = [("names", StringTensorType([None, 3])), ("numbers", FloatTensorType([None, 3]))]
    return skl2onnx.convert_sklearn(trained, initial_types=types), {"names": named(unseen), "numbers": unseen[:, 3:6]}


def textual(vectorizer: Any, estimator: Any, rows: int) -> Case:
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("abcdefghijklmnopQ"), rng.integers(2, 9))) for _ in range(3 * rows)])
    documents = np.array([" ".join(words[rng.zipf(1.3, rng.integers(5, 60)) % len(words)]) for _ in range(2 * rows)])
    trained = clone(make_pipeline(vectorizer, estimator)).fit(documents[:rows], samples(rows, "names").y)
    types = [("X", StringTensorType([None, 1]))]
    model = skl2onnx.convert_sklearn(trained, initial_types=types, options={id(trained[0]): {"locale": "C"}})
    return model, {"X": documents[rows:, None].astype(object)}


def hashed(estimator: Any, rows: int) -> Case:
    x, y, unseen = samples(rows, "two", categories=3)
    names, unseen_names = (numbers[:, :3].astype(str).astype(object) for numbers in (x, unseen))
    hasher = FeatureHasher(64, input_type="string", dtype=np.float32)
    trained = make_pipeline(hasher, clone(estimator)).fit(names, y)
    model = skl2onnx.convert_sklearn(trained, initial_types=[("X", StringTensorType([None, 3]))], target_opset=18)
    return model, {"X": unseen_names}


def convert_booster(trained: Any, features: int) -> ModelProto:
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    convert = getattr(onnxmltools, f"convert_{type(trained).__module__.partition('.')[0]}")
    return convert(trained, initial_types=[("X", FloatTensorType([None, features]))])


def boosted(package: str, kind: str, target: str, rows: int, categories: int = 0) -> Case:
    x, y, unseen = samples(rows, target, holes=True, categories=categories)
    options = {"verbose": -1, "min_data_per_group": 5, "cat_smooth": 1} if package == "lightgbm" else {}
    booster = getattr(importlib.import_module(package), kind)(n_estimators=rows // 10, n_jobs=1, **options)
    booster.fit(x, y, **({"categorical_feature": list(range(categories))} if categories else {}))
    return convert_booster(booster, x.shape[1]), {"X": unseen}


_LOGISTIC = linear_model.LogisticRegression()
_FOREST = ensemble.RandomForestClassifier(20, random_state=0)
_IMPUTED = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), _LOGISTIC)

# From a count of rows to a case
ESTIMATORS: dict[str, Callable[[int], Case]] = {
    "linear regression": partial(numeric, linear_model.Ridge(), "number"),
    "logistic regression": partial(numeric, _LOGISTIC, "names"),
    "imputer, scaler, logistic": partial(numeric, _IMPUTED, "two", holes=True),
    "linear SVM, calibrated": partial(numeric, calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2), "four"),
    "SVM": partial(numeric, svm.SVC(), "four"),
    "SVM regression": partial(numeric, svm.SVR(), "number"),
    "naive Bayes": partial(numeric, naive_bayes.GaussianNB(), "names"),
    "nearest neighbours": partial(numeric, neighbors.KNeighborsClassifier(), "two"),
    "perceptron": partial(numeric, neural_network.MLPClassifier(max_iter=9, random_state=0), "two"),
    "k-means": partial(numeric, cluster.KMeans(random_state=0), "number"),
    "PCA": partial(numeric, decomposition.PCA(5), "number"),
    "decision tree": partial(numeric, tree.DecisionTreeRegressor(random_state=0), "number"),
    "random forest": partial(numeric, _FOREST, "names"),
    "gradient boosting": partial(numeric, ensemble.GradientBoostingClassifier(n_estimators=30), "two"),
    "histogram boosting": partial(numeric, ensemble.HistGradientBoostingRegressor(max_iter=30), "number", holes=True),
    "AdaBoost": partial(numeric, ensemble.AdaBoostClassifier(n_estimators=9), "four"),
    "isolation forest": partial(numeric, ensemble.IsolationForest(n_estimators=9, random_state=0), "number"),
    "one-hot, logistic": partial(categorical, preprocessing.OneHotEncoder(handle_unknown="ignore"), _LOGISTIC),
    "ordinal, forest": partial(categorical, preprocessing.OrdinalEncoder(), _FOREST),
    "hasher, logistic": partial(hashed, _LOGISTIC),
    "TF-IDF, logistic": partial(textual, text.TfidfVectorizer(), _LOGISTIC),
    "bigrams, naive Bayes": partial(textual, text.CountVectorizer(ngram_range=(1, 2)), naive_bayes.MultinomialNB()),
    "LightGBM": partial(boosted, "lightgbm", "LGBMClassifier", "four"),
    "LightGBM, categories": partial(boosted, "lightgbm", "LGBMRegressor", "number", categories=3),
    "XGBoost": partial(boosted, "xgboost", "XGBClassifier", "two"),
}
