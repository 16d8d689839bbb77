"""Batcher's bitonic sort of floats that are not NaN. Nothing branches on the data, so each step is whole vectors.

The order runs down one lane of the array, and then down the next. So nearly every step compares one vector with
another, and only the last few move elements between lanes. `kind` is as in typed.pxd.
"""
from libc.stdint cimport int32_t

from ..runtime.kernel cimport Unrolled
from ..simd.simd cimport as_bits, from_bits, larger, load, smaller, splat_int, vf, vi, zeros
from ..simd.typed cimport VECTOR_BYTES, as_doubles, double_bits, larger_double, select, smaller_double, where_equal


cdef extern from "lanes.h" nogil:
    vf permute(vf x, vi indices)

ctypedef fused Float:
    float
    double

cdef int32_t WORDS[16]
WORDS[:] = range(16)


cdef inline vf lower_of(const Float* kind, vf a, vf b) noexcept nogil:
    return smaller(a, b) if Float is float else double_bits(smaller_double(as_doubles(a), as_doubles(b)))


cdef inline vf higher_of(const Float* kind, vf a, vf b) noexcept nogil:
    return larger(a, b) if Float is float else double_bits(larger_double(as_doubles(a), as_doubles(b)))


cdef inline vi in_words(const Float* kind, int lanes) noexcept nogil:
    return splat_int(lanes * (sizeof(Float) // 4))


cdef inline void exchange(const Float* kind, vf* low, vf* high) noexcept nogil:
    low[0], high[0] = lower_of(kind, low[0], high[0]), higher_of(kind, low[0], high[0])


cdef inline void merge_pass(const Float* kind, vf* x, Int step, Int count, int levels) noexcept nogil:
    """The first `levels` steps of a merge, in registers."""
    cdef vf held[8]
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
                    exchange(kind, &held[i], &held[i | gap])
        for i in range(1 << levels):
            x[(at + i * apart) * step] = held[i]


cdef void merge(const Float* kind, vf* x, Int step, Int count) noexcept nogil:
    """Sort each lane, which rises and then falls, or is a rotation of one that does."""
    cdef Int part
    if count == 2:
        merge_pass(kind, x, step, 2, 1)
    elif count == 4:
        merge_pass(kind, x, step, 4, 2)
    elif count == 16:
        merge_pass(kind, x, step, 16, 2)
        for part in range(4):
            merge_pass(kind, x + 4 * part * step, step, 4, 2)
    else:
        merge_pass(kind, x, step, count, 3)
        for part in range(8 if count > 8 else 0):
            merge(kind, x + count // 8 * part * step, step, count // 8)


cdef inline void sort_four(const Float* kind, vf* x, Int step) noexcept nogil:
    cdef vf a = x[0], b = x[step], c = x[2 * step], d = x[3 * step]
    exchange(kind, &a, &b)
    exchange(kind, &c, &d)
    exchange(kind, &a, &c)
    exchange(kind, &b, &d)
    exchange(kind, &b, &c)
    x[0], x[step], x[2 * step], x[3 * step] = a, b, c, d


cdef void sort_lanes(const Float* kind, vf* x, Int step, Int count) noexcept nogil:
    """Each by itself. The second half is sorted from its end, so that it falls."""
    if count == 4:
        sort_four(kind, x, step)
        return
    if count > 2:
        sort_lanes(kind, x, step, count // 2)
        sort_lanes(kind, x + (count - 1) * step, -step, count // 2)
    merge(kind, x, step, count)


cdef inline vf partner_of(const Float* kind, vf x, int differing_bits) noexcept nogil:
    """Each lane takes the one whose number differs from its own in these bits."""
    return permute(x, as_bits(load(<float*>WORDS)) ^ in_words(kind, differing_bits))


cdef inline vf settle(const Float* kind, vf x, vf partner, int bit) noexcept nogil:
    """Lanes whose numbers have this bit keep the larger, and the others the smaller."""
    cdef vi is_low = where_equal(&WORDS[0], from_bits(as_bits(load(<float*>WORDS)) & in_words(kind, bit)), zeros())
    return select(is_low, lower_of(kind, x, partner), higher_of(kind, x, partner))


cdef inline vf settle_within(const Float* kind, vf x, int bit) noexcept nogil:
    while bit:
        x = settle(kind, x, partner_of(kind, x, bit), bit)
        bit //= 2
    return x


cdef void sort_vectors(const Float* kind, vf* x, Int count) noexcept nogil:
    cdef Int at
    cdef int lanes = VECTOR_BYTES // sizeof(Float)
    cdef int half, mirror
    cdef Unrolled level
    cdef vf a, b
    sort_lanes(kind, x, 1, count)
    for level in range(4 if lanes == 16 else 3 if lanes == 8 else 2 if lanes == 4 else 1):
        half = 1 << level  # lanes of each sorted run, which meets the next run backwards
        mirror = 2 * half - 1
        for at in range(count // 2):
            a, b = x[at], x[count - 1 - at]
            x[at] = settle_within(kind, settle(kind, a, partner_of(kind, b, mirror), half), half // 2)
            x[count - 1 - at] = settle_within(kind, settle(kind, b, partner_of(kind, a, mirror), half), half // 2)
        merge(kind, x, 1, count)


cdef void bitonic_sort(vf* x, Int count, Int itemsize) noexcept nogil:
    """`count` vectors, which is a power of two and at least 2."""
    if itemsize == 4:
        sort_vectors(<const float*>x, x, count)
    else:
        sort_vectors(<const double*>x, x, count)
