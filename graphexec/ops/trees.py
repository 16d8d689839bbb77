"""Ensembles of decision trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from graphexec.errors import DTypeError, ModelError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op

Aggregate = Literal["sum", "mean", "min", "max"]
NO_BRANCH = -1  # both of a leaf's


class Splits(NamedTuple):
    """One entry for each node. Every comparison is a closed range, so NaN is always outside."""

    features: Array
    lows: Array  # float64. A range with a NaN for either end is empty
    highs: Array
    branches: Array  # (nodes, 2): where a row goes if its feature is inside the range, and where if not


class Votes(NamedTuple):
    """What leaves give to targets, as a sparse matrix in CSR form."""

    starts: Array
    targets: Array
    weights: Array  # float64

    @classmethod
    def of(cls, nodes: Array, targets: Array, weights: Array, count: int) -> "Votes":
        order = np.argsort(nodes, kind="stable")
        return cls(np.searchsorted(nodes[order], np.arange(count + 1)), targets[order], weights[order])

    def taken(self, rows: Array) -> "Votes":
        counts = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], np.cumsum(counts)])
        entries = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], counts)
        return Votes(starts, self.targets[entries], self.weights[entries])

    @property
    def rows(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """Trees, which may share nodes."""

    roots: Array
    splits: Splits
    votes: Votes  # a row for each node
    base: Array  # for each target, added last

    @cached_property
    def is_leaf(self) -> Array:
        return np.asarray(self.splits.branches[:, 0] == NO_BRANCH)

    @cached_property
    def features_read(self) -> int:
        return int(self.splits.features[~self.is_leaf].max(initial=-1)) + 1

    @cached_property
    def levels(self) -> list[Array]:
        """The nodes that are not leaves, each in a later level than all of its parents."""
        branches = self.splits.branches
        parents = np.bincount(branches[~self.is_leaf].ravel(), minlength=len(branches))
        levels = []
        level = np.flatnonzero((parents == 0) & ~self.is_leaf)
        while level.size:
            levels.append(level)
            children, counts = np.unique(branches[level], return_counts=True)
            parents[children] -= counts
            level = children[(parents[children] == 0) & ~self.is_leaf[children]]
        if parents.any():
            raise ModelError("the branches of a tree form a cycle")
        return levels

    def __repr__(self) -> str:
        return f"<{len(self.roots)} trees of {len(self.is_leaf)} nodes>"


class TreeEnsemble(Op):
    """From (rows, features) to (rows, targets). Votes are combined in float64, tree by tree; with none, they give 0."""

    forest: Forest
    aggregate: Aggregate

    def infer(self, x: Value) -> TensorType:
        if x.dtype not in (FLOAT32, FLOAT64):
            raise DTypeError(f"trees read float32 or float64, got {x.dtype}")
        if x.ndim != 2 or size.less(x.shape[1], self.forest.features_read):
            raise ShapeError(f"expected rows of at least {self.forest.features_read} features, got shape {x.shape}")
        return TensorType(x.dtype, (x.shape[0], len(self.forest.base)))

    @property
    def divisor(self) -> int:
        return max(len(self.forest.roots), 1) if self.aggregate == "mean" else 1

    def reference(self, x: Array) -> Array:
        combine = {"min": np.fmin, "max": np.fmax}.get(self.aggregate, np.add)
        totals = np.full((len(x), len(self.forest.base)), 0.0 if combine is np.add else np.nan)
        for root in self.forest.roots:
            votes = self.forest.votes.taken(self._leaves(x, root))
            combine.at(totals, (votes.rows, votes.targets), votes.weights)
        if combine is not np.add:
            totals[np.isnan(totals)] = 0
        return np.asarray(totals / self.divisor + self.forest.base, x.dtype)

    def _leaves(self, x: Array, root: int) -> Array:
        features, lows, highs, branches = self.forest.splits
        nodes = np.full(len(x), root, INT64)
        rows = np.arange(len(x))
        while (rows := rows[~self.forest.is_leaf[nodes[rows]]]).size:
            at = nodes[rows]
            values = x[rows, features[at]]
            nodes[rows] = np.where((lows[at] <= values) & (values <= highs[at]), *branches[at].T)
        return nodes
