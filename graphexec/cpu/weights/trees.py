"""Packs a forest into the tables that _kernels/ml/tree_ensemble.pyx walks and sweeps."""

from typing import NamedTuple

import numpy as np

from graphexec._kernels.ml.tree_ensemble import Crown
from graphexec.ir.dtypes import INT32, INT64, Array, DType
from graphexec.ops.trees import Aggregate, Forest, TreeEnsemble, Votes

_BYTE_VALUES = 256  # of a swept tree's leaves, and of a column's ranks
_CYCLES_PER_LEVEL = 5  # of a walk: 20 instructions, 7 of them loads
_CYCLES_PER_VOTE = 1


class Ranges(NamedTuple):
    """A forest's splits, as keys of one width."""

    lows: Array
    highs: Array
    reaches_infinity: Array
    branches: Array


class PackedVotes(NamedTuple):
    starts: Array | None
    targets: Array | None
    weights: Array


class Walk(NamedTuple):
    nodes: Array
    depth: int
    usual_depth: int
    votes: PackedVotes
    cycles: int


class Sweep(NamedTuple):
    columns: Array
    spans: Array
    steps: Array
    first_steps: Array
    first_leaves: Array
    cycles: int
    votes: PackedVotes | None = None  # of whole trees
    exits: Array | None = None  # of crowns


def pack(op: TreeEnsemble, dtype: DType) -> tuple[Walk, Sweep | None]:
    forest = op.forest
    ranges = _ranges(forest, dtype)
    splits = _breadth_first(forest)
    order = np.concatenate([forest.roots, ranges.branches[splits].ravel()])  # of the walk's nodes
    widths = _widths(forest, ranges, len(forest.levels))
    walk = _pack_walk(op, ranges, splits, order, widths)
    is_swept_whole = (widths[forest.roots] <= _BYTE_VALUES).all()
    widths = widths if is_swept_whole else _widths(forest, ranges, Crown.LEVELS)
    if (widths[forest.roots] == 1).all():
        return walk, None
    sweep, ends = _pack_sweep(forest, ranges, widths)
    if is_swept_whole:
        return walk, sweep._replace(votes=_packed_votes(forest, ends, op.aggregate))
    places = np.zeros(len(forest.is_leaf), np.uint32)
    places[order] = np.arange(len(order))
    walking = max(walk.cycles - _CYCLES_PER_LEVEL * Crown.LEVELS * len(forest.roots), 0)
    return walk, sweep._replace(exits=places[ends], cycles=sweep.cycles + walking)


def _widths(forest: Forest, ranges: Ranges, depth: int) -> Array:
    """The leaves under each node if the trees ended after `depth` levels, with shared nodes unfolded."""
    widths = np.ones(len(forest.is_leaf), INT64)
    for level in reversed(forest.levels[:depth]):
        widths[level] = np.minimum(widths[ranges.branches[level]].sum(1), 2**31)
    return widths


def _keys(values: Array) -> Array:
    bits = values.view(f"i{values.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits).view(f"u{values.itemsize}")


def _ranges(forest: Forest, dtype: DType) -> Ranges:
    """Each range shrinks to the nearest floats of `dtype`. If none is left, both branches are the outer one."""
    _, exact_lows, exact_highs, branches = forest.splits
    with np.errstate(all="ignore"):
        lows = exact_lows.astype(dtype)
        lows = np.where(lows < exact_lows, np.nextafter(lows, np.inf), lows)
        highs = exact_highs.astype(dtype)
        highs = np.where(highs > exact_highs, np.nextafter(highs, -np.inf), highs)
    is_empty = ~(lows <= highs)
    lows[is_empty | (lows == 0)] = -0.0
    highs[is_empty | (highs == 0)] = 0.0
    return Ranges(_keys(lows), _keys(highs), highs == np.inf, np.where(is_empty[:, None], branches[:, 1:], branches))


def _packed_votes(forest: Forest, leaves: Array, aggregate: Aggregate) -> PackedVotes:
    votes = forest.votes.taken(leaves)
    if aggregate in ("sum", "mean"):
        counts = votes.weights != 0
        votes = Votes.of(votes.rows[counts], votes.targets[counts], votes.weights[counts], len(leaves))
        if np.diff(votes.starts).max(initial=0) <= 1:
            targets = np.zeros(len(leaves), INT32)
            targets[votes.rows] = votes.targets
            weights = np.zeros(len(leaves))
            weights[votes.rows] = votes.weights
            return PackedVotes(None, targets if len(forest.base) > 1 else None, weights)
    return PackedVotes(votes.starts, votes.targets.astype(INT32), votes.weights)


def _pack_walk(op: TreeEnsemble, ranges: Ranges, splits: Array, order: Array, widths: Array) -> Walk:
    """The two children of a split lie side by side, so a node with several parents is there several times."""
    forest = op.forest
    children = np.zeros(len(forest.is_leaf), INT64)
    children[splits] = len(forest.roots) + 2 * np.arange(len(splits))
    key = ranges.lows.dtype
    fields = ranges.lows, ranges.highs - ranges.lows, forest.splits.features, children
    nodes = np.stack([field.astype(key) for field in fields], 1)[order]
    leaves = np.flatnonzero(forest.is_leaf[order])
    nodes[leaves] = np.array([0, np.iinfo(key).max, 0, 0], key)
    nodes[leaves, 3] = leaves

    depth = len(forest.levels)
    balanced_depth = round(float(np.log2(widths[forest.roots]).mean())) if len(forest.roots) else 0
    usual_depth = min(depth, balanced_depth + 2)  # until then, checks would cost what they save
    levels = min(depth, usual_depth + 1)
    cycles = (_CYCLES_PER_LEVEL * levels + 2 * _CYCLES_PER_VOTE) * len(forest.roots) + 2 * len(forest.base)
    return Walk(nodes, depth, usual_depth, _packed_votes(forest, order, op.aggregate), round(cycles))


def _breadth_first(forest: Forest) -> Array:
    """The splits, tree by tree and level by level. So a tree's top is compact, and its last leaves are never read."""
    trees = np.zeros(len(forest.is_leaf), INT64)
    trees[forest.roots] = np.arange(len(forest.roots))
    for level in forest.levels:
        trees[forest.splits.branches[level]] = trees[level, None]
    splits = np.concatenate([forest.roots[:0], *forest.levels])
    return splits[np.argsort(trees[splits], kind="stable")]


def _pack_sweep(forest: Forest, ranges: Ranges, widths: Array) -> tuple[Sweep, Array]:
    """The sweep down to the nodes of width 1, and those nodes in its order."""
    first_leaves = np.concatenate([[0], np.cumsum(widths[forest.roots])])
    nodes, places = _unfolded(forest, ranges.branches, widths, first_leaves[:-1])
    is_split = widths[nodes] > 1
    splits = nodes[is_split]
    states = places[is_split] - np.repeat(first_leaves[:-1], widths[forest.roots] - 1)

    columns, spans, column_of, cuts = _columns(forest, ranges, splits)
    fields = 127 - cuts, states, states + widths[ranges.branches[splits, 0]]
    repeated = np.stack(fields, 1).astype(np.uint8).repeat(4, 1).view(INT32)
    steps = np.column_stack([column_of.astype(INT32), repeated])
    first_steps = first_leaves - np.arange(len(first_leaves))
    cycles = _CYCLES_PER_VOTE * len(forest.roots) + 3 * len(columns) + int(columns[:, 3].sum()) // 2
    return Sweep(columns, spans, steps, first_steps, first_leaves, cycles), nodes[~is_split]


def _unfolded(forest: Forest, branches: Array, widths: Array, first_leaves: Array) -> tuple[Array, Array]:
    """Every tree's nodes in preorder, and the place of the first leaf under each."""
    levels = [(forest.roots, first_leaves)]
    while (is_split := widths[levels[-1][0]] > 1).any():
        inner, outer = branches[levels[-1][0][is_split]].T
        places = levels[-1][1][is_split]
        levels.append((np.concatenate([inner, outer]), np.concatenate([places, places + widths[inner]])))
    nodes, places = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(places, kind="stable")
    return nodes[order], places[order]


def _columns(forest: Forest, ranges: Ranges, splits: Array) -> tuple[Array, Array, Array, Array]:
    """The columns and their search trees; then each split's column, and the rank of its span there."""
    key = ranges.lows.dtype
    lows, highs, flips = ranges.lows[splits], ranges.highs[splits], ranges.reaches_infinity[splits]
    fields = forest.splits.features[splits].astype(key), -flips.astype(key), np.where(flips, ~highs, lows), highs - lows
    order = np.lexsort(fields[::-1])
    tests = np.stack(fields, 1)[order]
    is_new = np.concatenate([[True], (tests[1:] != tests[:-1]).any(1)])
    test_of = np.empty_like(order)
    test_of[order] = np.cumsum(is_new) - 1
    tests = tests[is_new]

    positions = np.arange(len(tests))
    has_new_origin = np.concatenate([[True], (tests[1:, :3] != tests[:-1, :3]).any(1)])
    ranks = (positions - np.maximum.accumulate(positions * has_new_origin)) % (_BYTE_VALUES - 1)
    column_of = np.cumsum(ranks == 0) - 1
    heights = np.frexp(np.bincount(column_of))[1].astype(INT64)
    firsts = np.cumsum(1 << heights) - (1 << heights)
    spans = np.full((1 << heights).sum(), np.iinfo(key).max, key)
    in_order = (1 << heights[column_of]) + ranks + 1
    spans[firsts[column_of] + in_order // (2 * (in_order & -in_order))] = tests[:, 3]  # Eytzinger's order
    columns = np.column_stack([tests[ranks == 0, :3], heights.astype(key), firsts.astype(key)])
    return columns, spans, column_of[test_of], ranks[test_of]
