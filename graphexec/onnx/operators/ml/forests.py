"""Reads the attributes of ONNX's two formats of trees as a Forest."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from graphexec.errors import ModelError
from graphexec.ir.dtypes import BOOL, FLOAT64, INT64, Array, DType
from graphexec.onnx.operators.ml.attributes import Attributes, take_vector
from graphexec.ops.trees import NO_BRANCH, Forest, Splits, Votes


class Mode(IntEnum):
    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6
    LEAF = 7


class _Nodes(NamedTuple):
    """As a file has them, but with branches by position."""

    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array


def read_numbered(attributes: Attributes, prefix: str, targets: int | None) -> Forest:
    """Takes the attributes of a regressor or a classifier, whose nodes have ids. Their votes' begin with `prefix`."""
    codes = {mode.name: mode.value for mode in Mode if mode != Mode.BRANCH_MEMBER}
    modes = np.array([codes[name] for name in attributes.pop("nodes_modes", ())], INT64)
    names = ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"]
    trees, ids, features, if_true, if_false = (take_vector(attributes, f"nodes_{n}", INT64, len(modes)) for n in names)
    thresholds = take_vector(attributes, "nodes_values", FLOAT64, len(modes))
    weights = take_vector(attributes, f"{prefix}_weights", FLOAT64)
    names = [f"{prefix}_treeids", f"{prefix}_nodeids", f"{prefix}_ids"]
    voting_trees, voting_ids, voted = (take_vector(attributes, name, INT64, len(weights)) for name in names)

    index = _Index(trees, ids)
    is_split = modes != Mode.LEAF
    for branches in (if_true, if_false):
        branches[is_split] = index.find(trees[is_split], branches[is_split])
    nodes = _Nodes(modes, features, thresholds, if_true, if_false, _missing_is_true(attributes, len(modes)))
    roots = np.sort(np.unique(trees, return_index=True)[1])
    return _forest(roots, nodes, {}, (index.find(voting_trees, voting_ids), voted, weights), targets)


def read_positional(attributes: Attributes, targets: int | None) -> Forest:
    """Takes the attributes of TreeEnsemble, whose splits and leaves are listed apart."""
    modes = take_vector(attributes, "nodes_modes", INT64)
    _require_below("nodes_modes", modes, Mode.LEAF)
    weights = take_vector(attributes, "leaf_weights", FLOAT64)
    voted = take_vector(attributes, "leaf_targetids", INT64, len(weights))
    roots = take_vector(attributes, "tree_roots", INT64)
    _require_below("tree_roots", roots, len(modes))

    def column(name: str, dtype: DType) -> Array:
        return take_vector(attributes, f"nodes_{name}", dtype, len(modes))

    def branches(side: str) -> Array:
        positions = column(f"{side}nodeids", INT64)
        are_leaves = column(f"{side}leafs", BOOL)
        _require_below(f"nodes_{side}nodeids", positions, np.where(are_leaves, len(weights), len(modes)))
        return np.asarray(positions + are_leaves * len(modes))

    fields = [column("featureids", INT64), column("splits", FLOAT64), branches("true"), branches("false")]
    fields.append(_missing_is_true(attributes, len(modes)))
    with_leaves = (np.pad(field, (0, len(weights))) for field in fields)
    nodes = _Nodes(np.pad(modes, (0, len(weights)), constant_values=Mode.LEAF), *with_leaves)
    sets = _listed_sets(
        np.flatnonzero(modes == Mode.BRANCH_MEMBER), take_vector(attributes, "membership_values", FLOAT64)
    )
    return _forest(roots, nodes, sets, (np.arange(len(weights)) + len(modes), voted, weights), targets)


class _Index:
    """From a tree's id and a node's to the node's position."""

    def __init__(self, trees: Array, ids: Array) -> None:
        keys = self._keys(trees, ids)
        self._order = np.argsort(keys, kind="stable")
        self._sorted = np.append(keys[self._order], np.iinfo(INT64).max)
        if (self._sorted[1:] == self._sorted[:-1]).any():
            raise ModelError("two nodes of a tree have the same id")

    @staticmethod
    def _keys(trees: Array, ids: Array) -> Array:
        _require_below("the ids of trees and nodes", np.stack([trees, ids]), 2**31)
        return np.asarray(trees << 31 | ids)

    def find(self, trees: Array, ids: Array) -> Array:
        keys = self._keys(trees, ids)
        places = np.searchsorted(self._sorted, keys)
        for absent in np.flatnonzero(self._sorted[places] != keys):
            raise ModelError(f"tree {trees[absent]} has no node {ids[absent]}")
        return self._order[places]


def _require_below(name: str, numbers: Array, ends: Any) -> None:
    for number in numbers[(numbers < 0) | (numbers >= ends)]:
        raise ModelError(f"{number} is out of range for {name}")


def _missing_is_true(attributes: Attributes, count: int) -> Array:
    take_vector(attributes, "nodes_hitrates", FLOAT64)  # only a hint
    flags = take_vector(attributes, "nodes_missing_value_tracks_true", BOOL)[:count]
    return np.pad(flags, (0, count - len(flags)))


def _listed_sets(nodes: Array, members: Array) -> dict[int, Sequence[float]]:
    """Each set ends with a NaN, though the last need not."""
    parts = np.split(members, np.flatnonzero(np.isnan(members)))
    if len(parts) < len(nodes):
        raise ModelError(f"membership_values has {len(parts)} sets for {len(nodes)} nodes")
    return {node: part.tolist() for node, part in zip(nodes.tolist(), parts, strict=False)}


def _forest(
    roots: Array,
    nodes: _Nodes,
    sets: dict[int, Sequence[float]],
    votes: tuple[Array, Array, Array],
    targets: int | None,
) -> Forest:
    targets = int(votes[1].max(initial=0)) + 1 if targets is None else targets
    if targets < 1:
        raise ModelError(f"expected at least one target, got {targets}")
    _require_below("the features", nodes.features[nodes.modes != Mode.LEAF], 2**31)
    _require_below(f"{targets} targets", votes[1], targets)
    sets = sets | _merge_chains(nodes, roots)
    splits = _with_sets(_as_ranges(nodes), nodes, sets)
    forest = Forest(roots, splits, Votes.of(*votes, len(splits.features)), np.zeros(targets))
    forest.levels  # noqa: B018  # refuses a cycle
    return forest


def _as_ranges(nodes: _Nodes) -> Splits:
    """For the four orderings, the range is the side of the threshold that NaN does not go to."""
    modes, features, thresholds, if_true, if_false, missing_is_true = nodes
    is_inside_true = (modes != Mode.BRANCH_NEQ) & ~missing_is_true
    is_below = np.isin(modes, (Mode.BRANCH_LEQ, Mode.BRANCH_LT)) == is_inside_true
    is_open = np.isin(modes, (Mode.BRANCH_LT, Mode.BRANCH_GT)) == is_inside_true
    far = np.where(is_below, -np.inf, np.inf)
    with np.errstate(all="ignore"):
        near = np.where(is_open, np.where(thresholds == far, np.nan, np.nextafter(thresholds, far)), thresholds)
    near = np.where(np.isnan(thresholds) & ~is_inside_true, -far, near)  # no number satisfies a threshold of NaN
    ends = np.where(is_below, [far, near], [near, far])
    lows, highs = np.where(modes == Mode.BRANCH_NEQ, thresholds, ends)
    branches = np.where(is_inside_true, [if_true, if_false], [if_false, if_true])
    return Splits(features, lows, highs, np.where(modes == Mode.LEAF, NO_BRANCH, branches).T.copy())


def _merge_chains(nodes: _Nodes, roots: Array) -> dict[int, Sequence[float]]:
    """Converters spell a set as a chain of equalities with one true branch. Its head becomes that set, in place."""
    modes, features, thresholds, if_true, if_false, missing_is_true = nodes
    is_split = modes != Mode.LEAF
    parents = np.bincount(np.concatenate([roots, if_true[is_split], if_false[is_split]]), minlength=len(modes))
    links = np.flatnonzero(modes == Mode.BRANCH_EQ)
    following = if_false[links]
    goes_on = parents[following] == 1
    for field in (modes, features, if_true, missing_is_true):
        goes_on &= field[links] == field[following]
    next_link = dict(zip(links[goes_on].tolist(), following[goes_on].tolist(), strict=True))
    sets: dict[int, Sequence[float]] = {}
    for head in np.setdiff1d(links, following[goes_on]).tolist():
        chain = [head]
        while chain[-1] in next_link:
            chain.append(next_link[chain[-1]])
        sets[head] = thresholds[chain].tolist()
        if_false[head] = if_false[chain[-1]]
    modes[following[goes_on]] = Mode.LEAF  # which nothing reaches now
    return sets


def _with_sets(splits: Splits, nodes: _Nodes, sets: dict[int, Sequence[float]]) -> Splits:
    """Each test of membership becomes a binary search, in new nodes."""
    added: list[tuple[int, float, float, tuple[int, int]]] = []

    def add(node: int, low: float, high: float, branches: tuple[int, int]) -> int:
        added.append((nodes.features[node], low, high, branches))
        return len(splits.features) + len(added) - 1

    def search(node: int, members: list[float]) -> int:
        if len(members) == 1:
            return add(node, members[0], members[0], (nodes.if_true[node], nodes.if_false[node]))
        half = len(members) // 2
        outer = search(node, members[half:])
        if half == 1:
            return add(node, members[0], members[0], (nodes.if_true[node], outer))
        return add(node, members[0], members[half - 1], (search(node, members[:half]), outer))

    for node, members in sets.items():
        first = search(node, sorted({member for member in members if member == member}) or [np.nan])
        if nodes.missing_is_true[node]:
            add(node, -np.inf, np.inf, (first, nodes.if_true[node]))
        for field, value in zip(splits, added.pop(), strict=True):
            field[node] = value
    return Splits(*map(np.concatenate, zip(splits, zip(*added, strict=True), strict=True))) if added else splits
