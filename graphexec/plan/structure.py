"""Tells dense weights, which fast arithmetic suits, from those that are sparse, banded, peaked or whole."""

import math
from typing import NamedTuple

import numpy as np

from graphexec._kernels.gemm.spread import Shortcut, panel_spreads
from graphexec.ir.dtypes import FLOAT32, Array

_SAMPLED_COLUMNS = 128
_SAMPLED_MATRICES = 4
_NEGLIGIBLE = 1 / 256
_LONGEST_BLOCK = 768  # rows of weights that are judged together


class Sizes(NamedTuple):
    """How large each row of weights is beside the others, where each column counts the same."""

    typical: Array  # their root mean square is 1
    dependable: Array  # the same, but 0 for a row that most columns do not use, as if it were switched off
    largest: Array


def row_sizes(stack: Array) -> Sizes:
    """Of (matrices, depth, columns), by a sample."""
    stack, columns = stack[:: math.ceil(len(stack) / _SAMPLED_MATRICES)], stack.shape[2]
    starts = range(0, columns, max(columns * 32 // _SAMPLED_COLUMNS, 32))
    with np.errstate(all="ignore"):
        return _sizes(np.square(np.concatenate([stack[:, :, start : start + 32] for start in starts], axis=2)))


def channel_sizes(filters: Array) -> Sizes:
    """Of the channels of (taps, channels, filters), by all filters."""
    with np.errstate(all="ignore"):
        return _sizes(np.einsum("tcf,tcf->cf", filters, filters)[None])


def _sizes(squares: Array) -> Sizes:
    squares /= squares.mean(axis=1, keepdims=True) + 1e-35
    rows = squares.mean(axis=(0, 2))
    typical = np.sqrt(np.nan_to_num(rows / rows.mean(), nan=1))
    users = np.count_nonzero(squares > _NEGLIGIBLE**2, axis=(0, 2))
    return Sizes(typical, np.where(2 * users > users.max(), typical, 0), np.sqrt(squares.max(axis=(0, 2))))


def usual_spread(spreads: Array) -> float:
    """What most panels need of A's rows (_kernels/gemm/spread.pyx). Trained weights have a few peaked columns."""
    return float(np.sort(spreads, axis=None)[spreads.size * 7 // 8]) if spreads.size else 0


def are_structured(spreads: Array, depth: int) -> bool:
    """Whether a panel can take no shortcut at all, or many need more spread than rectified noise has."""
    return bool(np.isinf(spreads).any()) or usual_spread(spreads) > max(math.sqrt(depth) / 2, 3)


def is_structured(stack: Array) -> bool:
    """Whether (matrices, depth, columns) would suffer from errors that follow the norms of whole rows."""
    if not stack.size:
        return False
    stack = np.require(stack, FLOAT32, "A")
    sizes = np.minimum(row_sizes(stack).dependable, 1)
    blocks = math.ceil(len(sizes) / _LONGEST_BLOCK)
    spreads = [
        panel_spreads(block, block_sizes, Shortcut.PAIRING)
        for matrix in stack
        for block, block_sizes in zip(np.array_split(matrix, blocks), np.array_split(sizes, blocks), strict=True)
    ]
    return are_structured(np.array(spreads), len(sizes) // blocks)
