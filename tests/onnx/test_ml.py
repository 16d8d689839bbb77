"""Single operators of classical machine learning, beside ONNX Runtime."""

import json
import pickle

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import graphexec as gx
from graphexec.batches import run_batches
from graphexec.cli.outputs import plain_arrays
from graphexec.support.distance import distance
from tests.arrays import noise
from tests.onnx.models import assert_like_onnxruntime, ints, one_node, run

X = np.concatenate([noise(20, 3), np.float32([[0, 0, 0], [-1, -2, -3]])])
HOLES = np.where(noise(22, 3, seed=1) > 1, np.float32("nan"), X)
WORDS = np.array([["b", "a", "?"], ["", "c", "b"]], object)
CODES = ints(2, 3, 2, 66, 2, 5, -62, 5)  # some share their low bits
DOCUMENTS = np.array(["A cat; a hat-trick!", "", "naïve  café_7 ab", "x"], object)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def floats(count, seed=0):
    return noise(count, seed=seed).tolist()


def ml(name, inputs, outputs=1, **attributes):
    return one_node(f"ai.onnx.ml.{name}", inputs, outputs, **attributes)


def stumps(prefix, targets, weights):
    return {
        "nodes_treeids": [7, 7, 7, 2, 2, 2],
        "nodes_nodeids": [0, 1, 2, 0, 1, 2],
        "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF", "BRANCH_GTE", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0, 2, 0, 0],
        "nodes_values": [0.0, 0, 0, 0.5, 0, 0],
        "nodes_truenodeids": [1, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0, 2, 0, 0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0],
        f"{prefix}_treeids": [7, 7, 2, 2],
        f"{prefix}_nodeids": [1, 2, 1, 2],
        f"{prefix}_ids": targets,
        f"{prefix}_weights": weights,
    }


def regressor(x=HOLES, targets=(0, 1, 1, 2), **attributes):
    trees = stumps("target", targets, [0.1, 0.4, 0.3, 0.2])
    return ml("TreeEnsembleRegressor", [x], **{"n_targets": 3, **trees, **attributes})


def classifier(targets, weights, **attributes):
    return ml("TreeEnsembleClassifier", [HOLES], 2, **stumps("class", targets, weights), **attributes)


def svm(counts, scale=1, **attributes):
    pairs = len(counts) * (len(counts) - 1) // 2
    vectors = (X[: sum(counts)] * scale + 0.3).ravel().tolist()
    return ml(
        "SVMClassifier",
        [X * scale],
        2,
        vectors_per_class=counts,
        support_vectors=vectors,
        coefficients=floats(sum(counts) * (len(counts) - 1)),
        rho=floats(pairs, 1),
        classlabels_ints=[9, 4, 6, 5][: len(counts)],
        kernel_params=[0.5, 0.1, 3],
        **attributes,
    )


def tokenizer(**attributes):
    return one_node(
        "com.microsoft.Tokenizer", [DOCUMENTS], **{"mark": 0, "mincharnum": 1, "pad_value": "#", **attributes}
    )


def tf_idf(x, pool, **attributes):
    layout = {"ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 1, 3, 2], "weights": floats(5)}
    return one_node("TfIdfVectorizer", [x], **layout, **pool, min_gram_length=1, max_gram_length=3, **attributes)


TOKENS = np.random.default_rng(0).integers(1, 4, (5, 9))
POOL = [1, 3, 1, 2, 2, 2, 3, 1, 2]
CASES = [
    ml("Scaler", [X], offset=floats(3), scale=floats(3, 1)),
    ml("Scaler", [ints(1, 5)], offset=[0.5], scale=[2.0]),
    *(ml("Normalizer", [x], norm=norm) for norm in ("MAX", "L1", "L2") for x in (X, HOLES, ints(3, -4))),
    ml("Normalizer", [np.float32([[np.nan, np.nan], [-np.inf, -np.inf], [np.inf, 1], [-2, np.nan]])]),
    ml("Binarizer", [X], threshold=0.5),
    ml("Imputer", [HOLES], imputed_value_floats=floats(3), replaced_value_float=np.nan),
    ml("Imputer", [ints(2, 3)[None]], imputed_value_int64s=[9], replaced_value_int64=3),
    ml("ArrayFeatureExtractor", [X, ints(2, 0)[None]]),
    ml("ArrayFeatureExtractor", [WORDS[0], ints(2, 0)]),
    ml("FeatureVectorizer", [X, X[:, :1]], inputdimensions=[2, 3]),
    ml("OneHotEncoder", [X * 2], cats_int64s=[1, -1, 0]),
    ml("OneHotEncoder", [WORDS], cats_strings=["c", "a", "b"]),
    ml("LabelEncoder", [WORDS], keys_strings=["a", "b"], values_strings=["b", "z"], default_string="none"),
    ml("LabelEncoder", [WORDS], keys_strings=["a", ""], values_floats=[0.5, 2]),
    ml("LabelEncoder", [HOLES], opset=4, keys_floats=[np.nan, -2.0], values_int64s=[4, 5]),
    ml("LabelEncoder", [ints(1, 2)], keys_int64s=[2], values_strings=["two"]),
    ml("LabelEncoder", [WORDS], opset=1, classes_strings=["a", "b"], default_int64=7),
    ml("LabelEncoder", [ints(1, 2)], opset=1, classes_strings=["a", "b"], default_string="?"),
    *(ml("CategoryMapper", [x], cats_strings=["a", "b"], cats_int64s=[5, 2]) for x in (WORDS, CODES)),
    ml("LinearRegressor", [X], coefficients=floats(6), intercepts=floats(2), targets=2),
    ml("LinearClassifier", [X], 2, coefficients=floats(12), intercepts=floats(3), classlabels_ints=[0, 1, 2]),
    ml("LinearRegressor", [X[0]], coefficients=floats(3)),
    ml("LinearClassifier", [X], 2, coefficients=floats(3), intercepts=[0.5], classlabels_strings=["no", "yes"]),
    *(
        ml(
            "LinearClassifier",
            [X],
            2,
            coefficients=floats(9),
            intercepts=[0, 1.0, 0],
            classlabels_ints=[5, 3, 4],
            post_transform=name,
        )
        for name in TRANSFORMS
    ),
    *(svm([3, 2, 4, 1], kernel_type=kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    svm([4, 5], kernel_type="RBF"),
    svm([4, 5], scale=1000, kernel_type="RBF"),
    svm([4, 5], kernel_type="RBF", prob_a=[-2.0], prob_b=[0.1]),
    svm([3, 2, 4], kernel_type="RBF", prob_a=floats(3), prob_b=floats(3, 1)),
    ml("SVMClassifier", [X], 2, coefficients=floats(9), rho=[0.5], classlabels_ints=[1, 2, 3], kernel_params=[0.0] * 3),
    ml("SVMRegressor", [X], coefficients=floats(3), rho=[0.5], one_class=1, kernel_params=[0.0] * 3),
    *(
        regressor(targets=[0] * 4, n_targets=1, aggregate_function=name, base_values=[0.5])
        for name in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    *(regressor(post_transform=name) for name in TRANSFORMS),
    regressor(targets=[0] * 4, n_targets=1, post_transform="PROBIT"),
    regressor(np.array([[-1.0, 0, 1]]), aggregate_function="MAX"),
    regressor(HOLES.astype(float), (0,) * 4, n_targets=1),
    classifier([0, 1, 1, 2], [0.1, 0.4, 0.3, 0.2], classlabels_strings=["x", "y", "z"], base_values=floats(3)),
    classifier([0] * 4, [0.1, 0.4, 0.3, 0.05], classlabels_int64s=[3, 8]),
    classifier([0] * 4, [-0.1, 0.4, 0.3, -0.2], classlabels_strings=["no", "yes"]),
    classifier(
        [0] * 4, [-0.1, 0.4, 0.3, -0.2], classlabels_int64s=[0, 1], base_values=[0.2], post_transform="LOGISTIC"
    ),
    *(tokenizer(tokenexp=pattern) for pattern in ("[a-zA-Z0-9_]+", r"\b\w\w+\b", ".", "[^ ]+")),
    tokenizer(tokenexp="[a-z]+", mark=1, mincharnum=3),
    tokenizer(tokenexp="q"),
    tokenizer(separators=[" ", r"\;", "-"], mincharnum=2),
    tokenizer(separators=[""], mark=1),
    one_node("com.microsoft.MurmurHash3", [DOCUMENTS], seed=42),
    one_node("com.microsoft.MurmurHash3", [ints(-1, 3, 2**40)], positive=0),
    *(one_node("com.microsoft.CDist", [X, X[:4] + 1], metric=metric) for metric in ("euclidean", "sqeuclidean")),
    *(tf_idf(TOKENS, {"pool_int64s": POOL}, mode=mode, max_skip_count=2) for mode in ("TF", "IDF", "TFIDF")),
    tf_idf(TOKENS[0, :2], {"pool_int64s": POOL}, mode="TF", max_skip_count=9),
    tf_idf(TOKENS.astype(str).astype(object), {"pool_strings": list(map(str, POOL))}, mode="TF", max_skip_count=0),
]


@pytest.mark.parametrize(("model", "feeds"), CASES, ids=[model.graph.node[0].op_type for model, _ in CASES])
def test_agrees_with_onnxruntime(model, feeds):
    assert_like_onnxruntime(model, feeds)


@pytest.mark.parametrize("pattern", [{"tokenexp": r"a|ab|\pL{3,}"}, {"separators": ["[[:space:]]+|[[:punct:]]"]}])
def test_other_patterns_are_re2s_longest_match(pattern):
    pytest.importorskip("re2")
    assert_like_onnxruntime(*tokenizer(**pattern))


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]> g {text}')


def map_model(source, target, node):
    return parse(f"({source} x) => ({target} y) {{ y = ai.onnx.ml.{node}(x) }}")


@pytest.mark.parametrize(("kind", "labels"), [("string", ["c", "a", "b"]), ("int64", [5, 1, 2])])
def test_zip_map(kind, labels):
    model = map_model("float[N, 3]", f"seq(map({kind}, float))", f"ZipMap<classlabels_{kind}s={json.dumps(labels)}>")
    assert run(model, x=X) == [[dict(zip(labels, row, strict=True)) for row in X.tolist()]]
    assert gx.onnx.read(model).document.outputs[0].type == f"seq(map({kind},tensor(float)))"


def test_tools_take_a_list_of_dicts():
    model = gx.load(map_model("float[N, 3]", "seq(map(int64, float))", "ZipMap<classlabels_int64s=[5, 1, 2]>"))
    results = model.run({"x": X})
    np.testing.assert_array_equal(plain_arrays(results)["y"], X, strict=True)
    np.testing.assert_array_equal(np.concatenate([batch["y"] for batch in run_batches(model, {"x": X}, 5)]), X)
    assert distance(results["y"], [dict(sorted(row.items())) for row in results["y"]]) == 0
    assert distance(results["y"][:20], model.run({"x": 2 * X[:20]})["y"]) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("source", "node", "feed", "expected"),
    [
        ("string, double", 'DictVectorizer<string_vocabulary=["a", "b"]>', {"b": 0.1, "z": 1}, np.array([0, 0.1])),
        ("int64, string", "DictVectorizer<int64_vocabulary=[4, 2]>", {2: "two"}, np.array(["", "two"], object)),
        ("int64, float", 'CastMap<cast_to="TO_INT64">', {7: 2.5, 1: -1.0}, ints(-1, 2)),
        ("int64, float", 'CastMap<cast_to="TO_STRING">', {1: 0.1}, np.array(["0.100000"], object)),
        ("int64, string", 'CastMap<map_form="SPARSE", max_map=3>', {2: "1.5", 9: "2"}, np.float32([0, 0, 1.5])),
    ],
)
def test_map_inputs(source, node, feed, expected):
    model = map_model(f"map({source})", "float[1, N]", node)
    np.testing.assert_array_equal(run(model, x=feed)[0], expected[None], strict=True)
    for wrong in ({b"a": 1.0}, {1: None}, "text"):
        with pytest.raises(gx.errors.DTypeError, match='input "x"'):
            run(model, x=wrong)


def test_an_infinite_feature_is_far_from_every_support_vector():
    attributes = {"coefficients": [1.0, 2.0], "support_vectors": [0.0, 1.0, -1.0, 0.5], "rho": [0.25], "n_supports": 2}
    x = np.float32([[np.inf, 0], [1, -np.inf]])
    kernel = {"kernel_type": "RBF", "kernel_params": [0.5, 0.0, 3.0]}
    model, feeds = one_node("ai.onnx.ml.SVMRegressor", [x], **attributes, **kernel)
    assert run(model, **feeds)[0].tolist() == [[0.25], [0.25]]


def test_where_onnxruntime_loses_a_transform_a_label_or_a_base():
    positive = classifier([0] * 4, [0.1, 0.4, 0.3, 0.2], classlabels_int64s=[3, 8], post_transform="LOGISTIC")
    labels, chances = run(positive[0], x0=np.zeros((22, 3), "float32"))
    assert labels[0] == 8 and chances[0, 1] == pytest.approx(1 / (1 + np.exp(-0.6)))
    both = classifier([0, 1, 1, 0], [0.1, 0.4, 0.3, 0.5], classlabels_int64s=[3, 8])
    assert run(both[0], x0=np.zeros((22, 3), "float32"))[0][0] == 3
    unreached = regressor(targets=[0] * 4, base_values=[0.0, 1, 2])
    assert (run(unreached[0], **unreached[1])[0][:, 1:] == [1, 2]).all()


def test_strings_that_no_table_names_are_moved_unharmed():
    model = gx.load(
        parse("""(string[N] x) => (string[M] both, int64[M] codes, string[M] names) {
            extra = Constant<value_strings=["b"]>()
            both = Concat<axis=0>(x, extra)
            codes = ai.onnx.ml.LabelEncoder<keys_strings=["a", "b"], values_int64s=[0, 1]>(both)
            chosen = ai.onnx.ml.LabelEncoder<keys_int64s=[0, 1], values_strings=["A", "B"]>(codes)
            names = Identity(chosen)
        }""")
    )
    for feed in (["a", "?"], [b"a", b"?"]):
        for twin in (model, pickle.loads(pickle.dumps(model))):
            results = [y.tolist() for y in twin.run({"x": np.array(feed, object)}).values()]
            assert results == [["a", "?", "b"], [0, -1, 1], ["A", "_Unused", "B"]]


def test_trees_and_labels_come_back_from_the_cache(tmp_path):
    model, feeds = classifier([0, 1, 1, 2], [0.1, 0.4, 0.3, 0.2], classlabels_strings=["x", "y", "z"])
    for _ in range(2):
        results = gx.load(model.SerializeToString(), cache=tmp_path).run(feeds)
        np.testing.assert_equal(list(results.values()), run(model, **feeds))
    assert list(tmp_path.rglob("*.plan"))


def test_sets_of_the_newer_format():
    model, feeds = ml(
        "TreeEnsemble",
        [np.float16([[1], [2], [7], [np.nan], [0]])],
        opset=5,
        tree_roots=[0, 2],
        nodes_modes=numpy_helper.from_array(np.uint8([6, 6, 0])),
        nodes_featureids=[0, 0, 0],
        nodes_splits=numpy_helper.from_array(np.float16([0, 0, 0])),
        nodes_truenodeids=[0, 1, 3],
        nodes_trueleafs=[1, 1, 1],
        nodes_falsenodeids=[1, 2, 3],
        nodes_falseleafs=[0, 1, 1],
        nodes_missing_value_tracks_true=[0, 1, 0],
        membership_values=numpy_helper.from_array(np.float16([7, 3, 1, np.nan, 2, np.nan])),
        leaf_targetids=[0] * 4,
        leaf_weights=numpy_helper.from_array(np.float16([1, 2, 3, 10])),
        n_targets=1,
    )
    (y,) = run(model, **feeds)
    assert (y.dtype, y.ravel().tolist()) == (np.float16, [11, 12, 11, 12, 13])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (regressor(nodes_truenodeids=[0, 0, 0, 1, 0, 0]), "form a cycle"),
        (regressor(nodes_truenodeids=[5, 0, 0, 1, 0, 0]), "tree 7 has no node 5"),
        (regressor(nodes_nodeids=[0, 1, 1, 0, 1, 2]), "the same id"),
        (regressor(nodes_featureids=[-1, 0, 0, 2, 0, 0]), "-1 is out of range"),
        (regressor(nodes_values=[0.0]), "expected 6 elements in 'nodes_values'"),
        (regressor(nodes_modes=["BRANCH_UP"] * 6), "'BRANCH_UP' is not one of the choices"),
        (regressor(n_targets=2), "2 is out of range for 2 targets"),
        (regressor(pruned=1), "with pruned"),
        (regressor(X[:, :2]), "at least 3 features"),
        (ml("LinearRegressor", [X], coefficients=floats(2)), "2 coefficients"),
        (ml("OneHotEncoder", [WORDS], cats_strings=["a"], zeros=0), "OneHotEncoder.*a category that"),
        (ml("LabelEncoder", [WORDS], keys_strings=["a"], values_int64s=[1, 2]), "a value for each of 1 keys"),
        (ml("ZipMap", [X], classlabels_int64s=[1, 2]), "rows of 2 scores"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(case, message):
    with pytest.raises(gx.Error, match=message):
        run(case[0], **case[1])
