"""Tree ensembles, from ONNX's attributes to the kernel, against a walk of the same trees in Python."""

import operator

import numpy as np
import pytest
from graphexec._kernels.runtime.cpu_info import L2_BYTES

import graphexec as gx
from graphexec.onnx.operators.ml.forests import Mode, read_numbered
from graphexec.ops.coupling import PairwiseCoupling
from graphexec.ops.lookup import look_up
from graphexec.ops.trees import TreeEnsemble
from tests.kernels.harness import check, reference, run

COMPARISONS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
EDGES = [0.0, -0.0, 1e-45, -1e-45, 1.0, -1.0, 0.1, 1 + 2**-40, 3e38, np.inf, -np.inf, np.nan, -np.nan]
FEATURES = 5


def grow(rng, depth, thresholds, votes, modes):
    """A leaf is a dict of votes, and a split is (mode, feature, threshold, whether NaN is true, if true, if false)."""
    if depth == 0 or rng.random() < 0.08:
        return votes()
    branches = [grow(rng, depth - 1, thresholds, votes, modes) for _ in range(2)]
    mode, feature, missing = rng.choice(modes), rng.integers(FEATURES), rng.integers(2)
    tree = (mode, feature, rng.choice(thresholds), missing, *branches)
    for _ in range(rng.integers(6) if mode == Mode.BRANCH_EQ else 0):  # a set, as converters spell it
        tree = (mode, feature, rng.choice(thresholds), missing, branches[0], tree)
    return tree


def forest_of(trees, targets):
    nodes, votes = [], []

    def number(tree, node, ids):
        if id(node) not in ids:
            own = ids[id(node)] = len(ids)
            row = [tree, own, "LEAF", 0, 0.0, 0, 0, 0]
            nodes.append(row)
            if isinstance(node, dict):
                votes.extend((tree, own, *vote) for vote in node.items())
            else:
                row[2:] = Mode(node[0]).name, *node[1:4], *(number(tree, branch, ids) for branch in node[4:])
        return ids[id(node)]

    for index, tree in enumerate(trees):
        number(index, tree, {})
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    attributes = dict(zip([f"nodes_{name}" for name in names.split()], zip(*nodes, strict=True), strict=True))
    names = "treeids nodeids ids weights"
    attributes |= zip([f"target_{name}" for name in names.split()], zip(*votes, strict=True), strict=True)
    return read_numbered(attributes, "target", targets)


def predict(trees, row, targets, aggregate):
    votes = [[] for _ in range(targets)]
    for node in trees:
        while not isinstance(node, dict):
            mode, feature, threshold, missing, if_true, if_false = node
            x = row[feature]
            node = if_true if COMPARISONS[mode](x, threshold) or (missing and x != x) else if_false
        for target, weight in node.items():
            votes[target].append(weight)
    combine = {"sum": sum, "mean": lambda weights: sum(weights) / len(trees), "min": min, "max": max}[aggregate]
    return [combine(weights) if weights else 0 for weights in votes]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("count", "depth", "modes", "edges", "targets", "most_votes", "aggregate"),
    [
        (21, 3, range(6), True, 1, 1, "sum"),
        (70, 4, range(4), True, 3, 1, "mean"),
        (9, 3, range(6), True, 4, 3, "min"),
        (40, 4, range(4), True, 2, 2, "max"),
        (150, 6, [0], False, 1, 1, "sum"),  # over 255 thresholds to a feature
        (3, 11, range(4), False, 3, 3, "sum"),  # too many leaves to sweep whole
        (5, 10, range(6), True, 1, 1, "sum"),  # and sets, whose shared nodes a crown cuts through
    ],
)
def test_forests(dtype, count, depth, modes, edges, targets, most_votes, aggregate):
    rng = np.random.default_rng(count)
    numbers = EDGES if edges else [np.nan, *rng.standard_normal(3000).astype("float32").tolist()]

    def votes():
        chosen = rng.permutation(targets)[: rng.integers(most_votes + 1)]
        return {target: rng.integers(-99, 99) / 8 for target in chosen}

    trees = [grow(rng, depth, np.array(numbers), votes, modes) for _ in range(count)]
    op = TreeEnsemble(forest_of(trees, targets), aggregate)
    x = rng.choice(numbers, (531, FEATURES)).astype(dtype)
    expected = np.array([predict(trees, row, targets, aggregate) for row in x.tolist()], dtype)
    np.testing.assert_array_equal(reference(op, x), expected)
    for rows, threads in ((0, 3), (1, 1), (1, 3), (13, 3), (100, 1), (531, 3)):
        np.testing.assert_array_equal(run(op, x[:rows], threads=threads), expected[:rows])


def test_trees_that_outgrow_the_cache():
    rng = np.random.default_rng(0)
    thresholds = rng.random(50)
    tree = grow(rng, 13, thresholds, lambda: {0: rng.integers(-99, 99) / 8}, [0])
    trees = [tree] * (1 + L2_BYTES // 2**16)
    op = TreeEnsemble(forest_of(trees, 1), "sum")
    x = rng.random((300, FEATURES))
    expected = np.array([predict(trees, row, 1, "sum") for row in x.tolist()])
    for rows, threads in ((1, 1), (1, 3), (70, 1), (300, 1)):
        np.testing.assert_array_equal(run(op, x[:rows], threads=threads), expected[:rows])


def test_a_rows_result_depends_on_neither_its_batch_nor_the_threads():
    rng = np.random.default_rng(0)
    trees = [grow(rng, 5, rng.random(50), lambda: {0: rng.standard_normal()}, [0]) for _ in range(400)]
    op = TreeEnsemble(forest_of(trees, 1), "sum")
    x = rng.random((600, FEATURES + 2))
    whole = run(lambda x: op(x[:, 1:-1]), x)
    for rows, threads in ((1, 1), (1, 4), (9, 2)):
        np.testing.assert_array_equal(run(op, x[:rows, 1:-1].copy(), threads=threads), whole[:rows])


@pytest.mark.parametrize("keys", [[], [5], [9, -3, 9, 2**60, 2**60 + 1], [0.0, np.nan, 0.5, -np.inf], range(0, 999, 3)])
def test_look_up(keys):
    keys = np.array(keys, float if 0.5 in keys else int)
    x = np.concatenate([keys, keys + 1, -keys, [0, 7]])
    expected = [max((i for i, key in enumerate(keys) if key == e or (key != key and e != e)), default=-1) for e in x]
    assert run(lambda x: look_up(x, keys, np.append(np.arange(len(keys)), -1)), x).tolist() == expected


def test_without_a_default_an_unknown_key_is_an_error():
    with pytest.raises(gx.Error, match="does not know"):
        run(lambda x: look_up(x, np.array([1, 2]), np.array([5, 6])), np.array([1, 3]))


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_pairwise_coupling_recovers_the_probabilities(classes):
    p = np.random.default_rng(0).dirichlet(np.ones(classes), 50)
    first, second = np.triu_indices(classes, 1)
    chances = (p[:, first] / (p[:, first] + p[:, second])).astype("float32")
    check(PairwiseCoupling(classes), chances, tolerance=1e-6)
    np.testing.assert_allclose(run(PairwiseCoupling(classes), chances), p, atol=0.02)
