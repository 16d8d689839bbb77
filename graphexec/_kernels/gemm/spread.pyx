"""Says when a shortcut is as accurate as a plain sum, whose error follows the magnitudes of its own terms.

The pair trick's error follows the norms of a whole row and column, and Winograd's those of a whole tile and filter.
The two are alike if the data's *spread*, its L1 norm over its L2 norm, is large enough. How large depends on the
weights, and is found here: sparse, banded or peaked ones need more than any data has.

A matrix comes with the `sizes` of its rows, unless they are all alike. A row of size 0 is left out.
"""
cimport numpy as cnp
from libc.math cimport INFINITY

from ..elementwise.copy cimport Matrix, copy_matrix
from ..runtime.kernel cimport ceil_div
from ..simd.simd cimport (
    any_lane, as_bits, choose, fill_floats, from_bits, is_equal, is_less, is_unequal, lane_max, larger, load,
    round_even, round_to_int, splat, square_root, to_float,
)
from ..simd.vmath cimport power_of_two_below
from .microkernel cimport PANEL, VECTORS

import numpy as np

cnp.import_array()

# A weight under this share of its column's root mean square adds nothing to the terms. Dense weights have a few by
# chance, which lie apart and do no harm.
cdef float SMALL = 1.0 / 512
cdef float SMALL_BY_CHANCE = 1.0 / 128
# The mean step from weight to weight, over their mean size, under which a column is smooth. For noise it is 1.4.
cdef float SMOOTH = 0.1
# The largest errors seen, over the 5e-5 that is promised: for each unit of the L2 norms of a row and a column,
cdef float PAIRING_ERROR = 0.02
# and for each unit of a tile's L2 norm and of a filter's largest weight.
cdef float TRANSFORMING_ERROR = 0.03


cdef vf column_norms(const float* columns, Int depth, vf* peak) noexcept nogil:
    """Of LANES columns of a panel. NaN for one that is not finite."""
    cdef vf x, largest = zeros(), squares = zeros()
    cdef Int k
    for k in range(depth):
        largest = larger(largest, abs(load(columns + k * PANEL)))
    cdef vf unit = power_of_two_below(larger(largest, splat(1e-30)))
    cdef vf shrink = splat(1) / unit
    for k in range(depth):
        x = load(columns + k * PANEL) * shrink
        squares = madd(x, x, squares)
    peak[0] = largest
    return larger(splat(1), square_root(squares)) * unit


cdef float spread_for_columns(const float* columns, Int depth, const float* sizes, Shortcut shortcut) noexcept nogil:
    """For LANES columns of a panel. No spread is enough for whole numbers, which must be summed exactly, or for a
    smooth column. That is part of a filter bank, such as a Fourier basis, whose faint bands are what its user wants.
    """
    cdef vf largest, norms = column_norms(columns, depth, &largest)
    cdef vf small = norms * splat(SMALL) / square_root(splat(max(depth, 1)))
    cdef vf x, logarithms = zeros(), peak = zeros(), fractions = zeros(), absent = zeros(), slight = zeros()
    cdef vf weight, previous = zeros(), steps = zeros(), total = zeros()
    cdef Int k, count = 0
    if any_lane(is_unequal(norms, norms)) or lane_max(norms) > 1e18:
        return INFINITY
    for k in range(depth):
        if sizes and sizes[k] == 0:
            continue
        weight = load(columns + k * PANEL)
        x = abs(weight)
        steps = steps + abs(weight - previous)
        previous = weight
        total = total + x
        fractions = fractions + abs(x - round_even(x))
        if sizes:
            x = x * splat(1 / sizes[k])
        peak = larger(peak, x)
        absent = absent + choose(is_equal(x, zeros()), splat(1), zeros())
        slight = slight + choose(is_less(x, small), splat(1), zeros())
        logarithms = logarithms + to_float(as_bits(larger(x, small)))  # a float's bits grow as its logarithm does
        count += 1
    cdef vf typical = from_bits(round_to_int(logarithms / splat(max(count, 1))))  # the geometric mean
    cdef vf error = norms * splat(PAIRING_ERROR) if shortcut == PAIRING else peak * splat(TRANSFORMING_ERROR)
    # By Cauchy-Schwarz, n small weights can hide no more of the data's L1 norm than sqrt(n) times its L2 norm.
    cdef vf hiding = square_root(larger(absent, slight - splat(4 + SMALL_BY_CHANCE * count))) + splat(1)
    cdef vf needed = choose(is_equal(fractions, zeros()), splat(INFINITY), larger(error / typical, hiding))
    needed = choose(is_less(steps, total * splat(SMOOTH)), splat(INFINITY), needed)
    return lane_max(choose(is_equal(largest, zeros()), zeros(), needed))


cdef float spread_for_panel(const float* panel, Int depth, const float* sizes, Shortcut shortcut) noexcept nogil:
    cdef float needed = 0
    cdef Int j
    for j in range(VECTORS):
        needed = max(needed, spread_for_columns(panel + j * LANES, depth, sizes, shortcut))
    return needed


def panel_spreads(cnp.ndarray matrix, cnp.ndarray sizes, Shortcut shortcut):
    """What each panel of a matrix needs. Both arrays are aligned float32, and `sizes` is contiguous."""
    cdef Int first, depth = matrix.shape[0], columns = matrix.shape[1]
    cdef cnp.ndarray room = np.empty((depth, PANEL), np.float32)
    cdef float* panel = <float*>room.data
    cdef Matrix source = Matrix(matrix.data, matrix.strides[0], matrix.strides[1])
    cdef Matrix target = Matrix(room.data, 4 * PANEL, 4)
    cdef cnp.ndarray spreads = np.empty(ceil_div(columns, PANEL), np.float32)
    with nogil:
        for first from 0 <= first < columns by PANEL:
            if first + PANEL > columns:
                fill_floats(panel, zeros(), depth * PANEL)
            copy_matrix(&target, &source, depth, min(columns - first, <Int>PANEL), 4)
            (<float*>spreads.data)[first // PANEL] = spread_for_panel(panel, depth, <float*>sizes.data, shortcut)
            source.data += PANEL * matrix.strides[1]
    return spreads
