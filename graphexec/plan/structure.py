"""Tells dense weights, which fast arithmetic suits, from those that are sparse, banded, peaked or whole."""

import math

import numpy as np

from graphexec._kernels.gemm.spread import Shortcut, panel_spreads
from graphexec.ir.dtypes import FLOAT32, Array

_SAMPLED_COLUMNS = 128
_NEGLIGIBLE = 1 / 256
_LONGEST_BLOCK = 768  # rows of weights that are judged together


def row_sizes(stack: Array) -> Array:
    """How large each row of (matrices, depth, columns) is beside the others, by a sample of the columns."""
    columns = stack.shape[2]
    starts = range(0, columns, max(columns * 32 // _SAMPLED_COLUMNS, 32))
    return _sizes(np.concatenate([stack[:, :, start : start + 32] for start in starts], axis=2))


def channel_sizes(filters: Array) -> Array:
    """Likewise for the channels of (*taps, channels, filters), by all filters."""
    return _sizes(filters.reshape(-1, *filters.shape[-2:]), axes=(0, 1))


def _sizes(stack: Array, axes: tuple[int, ...] = (1,)) -> Array:
    """Each column counts the same, once scaled along `axes`. The root mean square of the sizes is 1."""
    with np.errstate(all="ignore"):
        squares = np.square(stack, dtype=FLOAT32)
        squares /= squares.mean(axis=axes, keepdims=True) + 1e-35
        rows = squares.mean(axis=(0, 2))
        return np.asarray(np.sqrt(np.nan_to_num(rows / rows.mean(), nan=1)), FLOAT32)


def dependable(sizes: Array, most: float = math.inf) -> Array:
    """With 0 for the rows that training has all but switched off: only a few columns may still use them."""
    return np.where(sizes < _NEGLIGIBLE, 0, np.minimum(sizes, most))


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
    sizes = dependable(row_sizes(stack), most=1)
    blocks = math.ceil(len(sizes) / _LONGEST_BLOCK)
    spreads = [
        panel_spreads(block, block_sizes, Shortcut.PAIRING)
        for matrix in stack
        for block, block_sizes in zip(np.array_split(matrix, blocks), np.array_split(sizes, blocks), strict=True)
    ]
    return are_structured(np.array(spreads), len(sizes) // blocks)
