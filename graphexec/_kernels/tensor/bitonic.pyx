"""Batcher's bitonic sort of doubles that are not NaN. Nothing branches on the data, so each step is whole vectors.

The order runs down one lane of the array, and then down the next. So nearly every step compares one vector with
another, and only the last few move elements between lanes.
"""
from libc.stdint cimport int32_t

from ..runtime.kernel cimport Unrolled
from ..simd.simd cimport as_bits, from_bits, load, splat_int, vf, vi, zeros
from ..simd.typed cimport DOUBLE_LANES, as_doubles, double_bits, larger_double, select, smaller_double, where_equal


cdef extern from "lanes.h" nogil:
    vf permute(vf x, vi indices)

cdef int32_t WORDS[16]
WORDS[:] = range(16)


cdef inline void exchange(vd* low, vd* high) noexcept nogil:
    low[0], high[0] = smaller_double(low[0], high[0]), larger_double(low[0], high[0])


cdef inline void merge_pass(vd* x, Int step, Int count, int levels) noexcept nogil:
    """The first `levels` steps of a merge, in registers."""
    cdef vd held[8]
    cdef Int at
    cdef Int apart = count >> levels
    cdef int gap
    cdef Unrolled i, level
    for at in range(apart):
        for i in range(1 << levels):
            held[i] = x[(at + i * apart) * step]
        for level in range(levels):
            gap = 1 << levels - 1 - level
            for i in range(1 << levels):
                if not i & gap:
                    exchange(&held[i], &held[i | gap])
        for i in range(1 << levels):
            x[(at + i * apart) * step] = held[i]


cdef void merge(vd* x, Int step, Int count) noexcept nogil:
    """Sort each lane, which rises and then falls, or is a rotation of one that does."""
    cdef Int part
    if count == 2:
        merge_pass(x, step, 2, 1)
    elif count == 4:
        merge_pass(x, step, 4, 2)
    elif count == 16:
        merge_pass(x, step, 16, 2)
        for part in range(4):
            merge_pass(x + 4 * part * step, step, 4, 2)
    else:
        merge_pass(x, step, count, 3)
        for part in range(8 if count > 8 else 0):
            merge(x + count // 8 * part * step, step, count // 8)


cdef inline void sort_four(vd* x, Int step) noexcept nogil:
    cdef vd a = x[0], b = x[step], c = x[2 * step], d = x[3 * step]
    exchange(&a, &b)
    exchange(&c, &d)
    exchange(&a, &c)
    exchange(&b, &d)
    exchange(&b, &c)
    x[0], x[step], x[2 * step], x[3 * step] = a, b, c, d


cdef void sort_lanes(vd* x, Int step, Int count) noexcept nogil:
    """Each by itself. The second half is sorted from its end, so that it falls."""
    if count == 4:
        sort_four(x, step)
        return
    if count > 2:
        sort_lanes(x, step, count // 2)
        sort_lanes(x + (count - 1) * step, -step, count // 2)
    merge(x, step, count)


cdef inline vd partner_of(vd x, int differing_bits) noexcept nogil:
    """Each lane takes the one whose number differs from its own in these bits."""
    return as_doubles(permute(double_bits(x), as_bits(load(<float*>WORDS)) ^ splat_int(2 * differing_bits)))


cdef inline vd settle(vd x, vd partner, int bit) noexcept nogil:
    """Lanes whose numbers have this bit keep the larger, and the others the smaller."""
    cdef vi is_low = where_equal(&WORDS[0], from_bits(as_bits(load(<float*>WORDS)) & splat_int(2 * bit)), zeros())
    return as_doubles(select(is_low, double_bits(smaller_double(x, partner)), double_bits(larger_double(x, partner))))


cdef inline vd settle_within(vd x, int bit) noexcept nogil:
    while bit:
        x = settle(x, partner_of(x, bit), bit)
        bit //= 2
    return x


cdef void bitonic_sort(vd* x, Int count) noexcept nogil:
    """`count` vectors, which is a power of two and at least 2."""
    cdef Int at
    cdef int half, mirror
    cdef Unrolled level
    cdef vd a, b
    sort_lanes(x, 1, count)
    for level in range(3 if DOUBLE_LANES == 8 else 2 if DOUBLE_LANES == 4 else 1):
        half = 1 << level  # lanes of each sorted run, which meets the next run backwards
        mirror = 2 * half - 1
        for at in range(count // 2):
            a, b = x[at], x[count - 1 - at]
            x[at] = settle_within(settle(a, partner_of(b, mirror), half), half // 2)
            x[count - 1 - at] = settle_within(settle(b, partner_of(a, mirror), half), half // 2)
        merge(x, 1, count)
