"""Brings each block of each row of A to the norm of B's columns, for the paired and the int16 tiles.

Where that would cost accuracy, or a row holds Inf or NaN, the rows of its tile are left plain, and are multiplied
directly.
"""
from libc.stdint cimport int32_t

from .kernel cimport ceil_div
from .panels cimport INT16, SHORT_NORM, SHORT_PEAK, block_depth, words_in
from .simd cimport (
    any_lane, as_bits, choose, dot16, from_bits, is_at_most, is_equal, is_less, lane_maxima,
    lane_sums, lane_totals, larger, load, load_upto, madd, pack_shorts, round_to_int, splat, splat_int, square_root, store,
    subtract32, vf, vi, zeros,
)
from .tile cimport SCALED_ROWS
from .vmath cimport abs, power_of_two_below

cdef enum:
    # The pair trick's error goes with |a| |b|, and a plain sum's with |a * b|. A row that is large only where B
    # is small has the two far apart. This bounds the square of their ratio.
    WORST_IMBALANCE = 64

cdef int32_t FIRST_OF_THREE[LANES + 2]
for _lane in range(LANES + 2):
    FIRST_OF_THREE[_lane] = -(_lane % 3 == 0)


cdef struct Group:  # up to LANES rows of one block
    const float* source
    Int source_stride
    const float* balance
    float* target
    Int stride
    Int count
    Int depth


cdef Rows scaled_rows(const Panels* b, float* memory, Int capacity) noexcept nogil:
    """Room for `capacity` rows, in `scaled_floats` of memory."""
    capacity = round_up(capacity, LANES)
    cdef Int stride = scaled_stride(b), entries = b.blocks * capacity
    return Rows(memory + 2 * entries, 0, stride, capacity * stride, memory, memory + entries, capacity)


cdef inline vf element(const Group* g, Int row, Int k, bint balanced) noexcept nogil:
    cdef vf x = load_upto(g.source + row * g.source_stride + k, g.depth - k)
    return x * load_upto(g.balance + k, g.depth - k) if balanced else x


cdef inline vf reduce_rows(const Group* g, bint balanced, bint peaks) noexcept nogil:
    """Each row's sum of squares, or its largest magnitude. All rows advance together, to hide the latency."""
    cdef vf totals[LANES]
    cdef vf x, factor = splat(1)
    cdef const float* column
    cdef Int row, k = 0, left
    for row in range(LANES):
        totals[row] = zeros()
    while k < g.depth:
        column, left = g.source + k, g.depth - k
        if balanced:
            factor = load_upto(g.balance + k, left)
        for row in range(LANES):
            x = load_upto(column, left) * factor
            totals[row] = larger(totals[row], abs(x)) if peaks else madd(x, x, totals[row])
            column += g.source_stride if row + 1 < g.count else 0
        k += LANES
    return lane_maxima(totals) if peaks else lane_sums(totals)


cdef inline vf plain_if_out_of_range(const Group* g, vf squares, vf scales) noexcept nogil:
    """A row's squares must neither overflow nor vanish, unless the row is all zeros."""
    scales = choose(is_less(squares, splat(1e30)), scales, splat(-1))
    if any_lane(is_less(squares, splat(1e-28))):
        scales = choose(is_less(squares, splat(1e-28)), splat(-1), scales)
        scales = choose(is_equal(reduce_rows(g, False, True) + squares, zeros()), zeros(), scales)
    return scales


cdef inline vf float_scales(const Group* g) noexcept nogil:
    cdef vf squares = reduce_rows(g, False, False), scales = power_of_two_below(square_root(squares))
    if g.balance:
        scales = choose(is_at_most(squares, reduce_rows(g, True, False) * splat(WORST_IMBALANCE)), scales, splat(-1))
    return plain_if_out_of_range(g, squares, scales)


cdef inline vf short_scales(const Group* g, bint balanced) noexcept nogil:
    cdef vf squares = reduce_rows(g, balanced, False), peaks = reduce_rows(g, balanced, True)
    cdef vf scales = larger(square_root(squares) * splat(1.0 / SHORT_NORM), peaks * splat(1.0 / SHORT_PEAK))
    return plain_if_out_of_range(g, squares, scales)


cdef inline void write_floats(const Group* g, Int row, vf factor) noexcept nogil:
    cdef float* target = g.target + row * g.stride
    cdef Int k = 0
    while k < g.depth:
        store(target + k, element(g, row, k, False) * factor)
        k += LANES
    if k < g.depth + 3:
        store(target + k, zeros())


cdef inline void write_shorts(const Group* g, Int row, vf factor, bint balanced) noexcept nogil:
    cdef float* target = g.target + row * g.stride
    cdef vf low, high
    cdef Int k = 0
    while k < g.depth:
        low = element(g, row, k, balanced)
        high = element(g, row, k + LANES, balanced) if k + LANES < g.depth else zeros()
        store(target + k // 2, from_bits(pack_shorts(round_to_int(low * factor), round_to_int(high * factor))))
        k += 2 * LANES
    if k < g.depth + 6:
        store(target + k // 2, zeros())


cdef inline vf pair_terms(const Group* g, Int words, bint shorts) noexcept nogil:
    """For each row, minus the sum of the products of the first two words of every three."""
    cdef vf totals[LANES]
    cdef vi first, second, mask
    cdef const float* column
    cdef Int row, i
    for row in range(LANES):
        totals[row] = zeros()
    for i in range(ceil_div(words, LANES)):
        column, mask = g.target + i * LANES, as_bits(load(<float*>FIRST_OF_THREE + i * LANES % 3))
        if (i + 1) * LANES > words:
            mask = as_bits(load_upto(<float*>FIRST_OF_THREE + i * LANES % 3, words - i * LANES))
        for row in range(LANES):
            first, second = as_bits(load(column)), as_bits(load(column + 1)) & mask
            if shorts:
                totals[row] = from_bits(dot16(first, second, as_bits(totals[row])))
            else:
                totals[row] = madd(from_bits(first), from_bits(second), totals[row])
            column += g.stride if row + 1 < g.count else 0
    if not shorts:
        return zeros() - lane_sums(totals)
    return from_bits(subtract32(splat_int(0), lane_totals(totals)))


cdef inline bint has_plain_row(const float* scales, Int count) noexcept nogil:
    return any_lane(is_less(load_upto(scales, count), zeros()))


cdef inline void scale_group(Group group, const Panels* b, float* scales, float* terms, bint shorts, bint balanced) noexcept nogil:
    cdef const Group* g = &group
    cdef float factors[LANES]
    cdef vf scale = short_scales(g, balanced) if shorts else float_scales(g)
    cdef Int row, tile
    store(scales, scale)
    store(factors, choose(is_less(zeros(), scale), splat(1) / scale, zeros()))
    if any_lane(is_less(scale, zeros())):
        for row in range(g.count):
            tile = row - row % SCALED_ROWS
            if has_plain_row(scales + tile, min(g.count - tile, <Int>SCALED_ROWS)):
                scales[row] = -1
    for row in range(g.count):
        if scales[row] < 0:
            write_floats(g, row, splat(1))
        elif shorts:
            write_shorts(g, row, splat(factors[row]), balanced)
        else:
            write_floats(g, row, splat(factors[row]))
    if b.paired:
        store(terms, pair_terms(g, words_in(b, g.depth), shorts))


cdef void scale_rows(const Rows* rows, const Panels* b, Int first, Int count, const float* source, Int stride) noexcept nogil:
    """Fill `count` rows from `first`, a multiple of LANES."""
    cdef Int group, block, row, entry
    cdef Group g
    for group in range(ceil_div(count, LANES)):
        for block in range(b.blocks):
            row = group * LANES
            entry = block * rows.capacity + first + row
            g = Group(
                source + row * stride + block * b.block, stride, NULL,
                rows.data + entry * rows.stride, rows.stride, min(count - row, <Int>LANES), block_depth(b, block),
            )
            if b.balance:
                g.balance = b.balance + block * b.block
            if b.storage != INT16:
                scale_group(g, b, rows.scales + entry, rows.terms + entry, False, False)
            elif b.balance:
                scale_group(g, b, rows.scales + entry, rows.terms + entry, True, True)
            else:
                scale_group(g, b, rows.scales + entry, rows.terms + entry, True, False)
