"""Tells dense weights, which fast arithmetic suits, from those that are sparse, banded, peaked or whole."""

import math

import numpy as np

from graphexec._kernels.gemm.spread import Shortcut, spread_for_matrix
from graphexec.ir.dtypes import FLOAT32, Array

_SAMPLED_COLUMNS = 128
_NEGLIGIBLE = 1e-6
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
        sizes = np.sqrt(np.nan_to_num(rows / rows.mean(), nan=1))
    return np.where(sizes < _NEGLIGIBLE, 0, sizes).astype(FLOAT32)


def is_too_much(spread: float, depth: int) -> bool:
    """Whether rectified noise, so many terms long, would hardly have that spread."""
    return spread > max(math.sqrt(depth) / 2, 3)


def is_structured(stack: Array) -> bool:
    """Whether any column of (matrices, depth, columns) would suffer from errors that follow the norms of whole rows."""
    if not stack.size:
        return False
    stack = np.require(stack, FLOAT32, "A")
    sizes = np.minimum(row_sizes(stack), 1)
    blocks = math.ceil(len(sizes) / _LONGEST_BLOCK)
    return any(
        is_too_much(spread_for_matrix(block, block_sizes, Shortcut.PAIRING), len(block))
        for matrix in stack
        for block, block_sizes in zip(np.array_split(matrix, blocks), np.array_split(sizes, blocks), strict=True)
    )
