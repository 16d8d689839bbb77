"""Vectors of any element type, for kernels that are written once over a fused type.

The bits travel as vf. `kind` is a pointer to the element type, and is never read. Integers wrap.
"""
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MIN, INT64_MIN, int32_t, int64_t, uint8_t

from ..runtime.kernel cimport Int, Unrolled
from .simd cimport (
    LANES, accumulate, as_bits, choose, copy_few_bytes, from_bits, in_register, lane_bits, larger, load, load_padded,
    smaller, splat_int, store, store_upto, vf, vi, vmask,
)

ctypedef fused Number:
    float
    double
    int32_t
    int64_t

ctypedef fused NumberOrByte:
    float
    double
    int32_t
    int64_t
    uint8_t


cdef extern from "typed.h" nogil:
    vf splat_element(const void* element)
    vf typed_add(const void* kind, vf, vf)
    vf typed_multiply(const void* kind, vf, vf)
    vf accumulate_doubles(vf a, vf b, vf c)

    # All of an element's bits are set where these hold.
    vi where_less(const void* kind, vf, vf)
    vi where_at_most(const void* kind, vf, vf)
    vi where_equal(const void* kind, vf, vf)
    vmask as_mask(vi)  # for elements of 4 bytes or more

    ctypedef double vd  # + - and * pass straight to the compiler's vector type
    vd splat_double(double)
    vd larger_double(vd a, vd b)  # NaN if b is; unspecified if only a is
    vd smaller_double(vd a, vd b)
    vd as_doubles(vf)
    vf double_bits(vd)

cdef enum:
    VECTOR_BYTES = 4 * LANES
    DOUBLE_LANES = LANES / 2


cdef inline Int lanes_of(const NumberOrByte* kind) noexcept nogil:
    return VECTOR_BYTES // <Int>sizeof(NumberOrByte)


cdef inline vf load_elements(const NumberOrByte* source, Int count, vf fill) noexcept nogil:
    """The first `count` and then `fill`, or a whole vector if there are more."""
    cdef float padded[LANES]
    if count >= lanes_of(source):
        return load(<const float*>source)
    if NumberOrByte is uint8_t:
        store(padded, fill)
        copy_few_bytes(padded, source, count)
        return load(padded)
    else:
        return load_padded(<const float*>source, count * <Int>(sizeof(NumberOrByte) // 4), fill)


cdef inline void store_elements(NumberOrByte* target, vf x, Int count) noexcept nogil:
    cdef float whole[LANES]
    if count >= lanes_of(target):
        store(<float*>target, x)
    elif NumberOrByte is uint8_t:
        store(whole, x)
        copy_few_bytes(target, whole, count)
    else:
        store_upto(<float*>target, x, count * <Int>(sizeof(NumberOrByte) // 4))


cdef inline vf typed_accumulate(const Number* kind, vf a, vf b, vf c) noexcept nogil:
    """a * b + c, where c is a running sum that should keep its register."""
    if Number is float:
        return accumulate(a, b, c)
    elif Number is double:
        return accumulate_doubles(a, b, c)
    else:
        return in_register(typed_add(kind, typed_multiply(kind, a, b), c))


cdef inline vf select(vi where, vf if_true, vf if_false) noexcept nogil:
    return choose(as_mask(where), if_true, if_false)


cdef inline vf _extreme(const NumberOrByte* kind, vf a, vf b, bint smallest) noexcept nogil:
    cdef vi takes_b
    if NumberOrByte is float:
        return select(where_equal(kind, a, a), smaller(a, b) if smallest else larger(a, b), a)
    elif NumberOrByte is double:
        if smallest:
            return select(where_equal(kind, a, a), double_bits(smaller_double(as_doubles(a), as_doubles(b))), a)
        return select(where_equal(kind, a, a), double_bits(larger_double(as_doubles(a), as_doubles(b))), a)
    else:
        takes_b = where_less(kind, b, a) if smallest else where_less(kind, a, b)
        return from_bits(takes_b & as_bits(b) | ~takes_b & as_bits(a))


cdef inline vf typed_maximum(const NumberOrByte* kind, vf a, vf b) noexcept nogil:
    """NaN if either is."""
    return _extreme(kind, a, b, False)


cdef inline vf typed_minimum(const NumberOrByte* kind, vf a, vf b) noexcept nogil:
    return _extreme(kind, a, b, True)


cdef inline vf lowest(const Number* kind) noexcept nogil:
    cdef Number bottom
    if Number is float or Number is double:
        bottom = -INFINITY
    else:
        bottom = INT32_MIN if Number is int32_t else INT64_MIN
    return splat_element(&bottom)


cdef inline vi reversal(const Number* kind, bint reverses) noexcept nogil:
    """The bits to flip, so that the smallest elements become the largest."""
    cdef Number flips
    if Number is float or Number is double:
        flips = -0.0
    else:
        flips = -1
    return as_bits(splat_element(&flips)) & splat_int(-<int32_t>reverses)


cdef inline vf flipped(vf x, vi bits) noexcept nogil:
    return from_bits(as_bits(x) ^ bits)


cdef inline vf largest_lane(const Number* kind, vf x) noexcept nogil:
    """In every lane. Unspecified with NaN."""
    cdef Number lanes[LANES]
    cdef Unrolled lane
    store(<float*>lanes, x)
    for lane in range(1, VECTOR_BYTES // <int>sizeof(Number)):
        lanes[0] = max(lanes[0], lanes[lane])
    return splat_element(&lanes[0])


cdef inline Int hits_of(const Number* kind, vi where, Int count) noexcept nogil:
    """A bit for each of the first `count` elements where a test holds. Each element is one place for each 4 bytes."""
    cdef Int words = sizeof(Number) // 4
    cdef Int bits = lane_bits(as_mask(where)) & (0x5555 if words == 2 else 0xffff)
    return bits if count >= lanes_of(kind) else bits & (1 << count * words) - 1
