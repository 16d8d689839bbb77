"""How kernels read int8 and uint8 as numbers, and round their results to them in registers.

They compute on uint8. An int8 becomes one by having its top bit flipped, which adds 128 to it and to its zero point.
"""
from libc.stdint cimport uint8_t

from ..runtime.kernel cimport Int
from ..simd.simd cimport (
    add32, from_bits, larger, load_bytes_upto, round_to_int, smaller, splat, splat_int, store_bytes_upto, vf, vi,
)

cdef enum:
    WHOLE_FLOAT = 0x4b000000  # 2 ** 23, whose low bits count ones


cdef struct Coding:  # of an int8 or uint8 tensor
    const uint8_t* zero
    Int flip  # 128 for int8, else 0


cdef struct Rounding:
    double scale
    double low  # in steps from the zero point
    double high
    Int zero


cdef struct Requantise:
    uint8_t* out  # NULL if the result is not int8
    Int out_stride
    Rounding rounding
    const float* ends  # two more bounds, as real numbers in either order; or NULL
    # With a residual, the rounded result is added to it and the sum is rounded in turn.
    const uint8_t* residual
    Int residual_stride
    Coding residual_coding
    double residual_scale
    Rounding sum_rounding


cdef struct Reader:  # a Coding, in registers
    vi bits
    vf zero


cdef struct Rounder:  # a Rounding, in registers
    vf low
    vf high
    vi zero


cdef inline uint8_t unsigned_zero(const Coding* coding) noexcept nogil:
    return coding.zero[0] ^ coding.flip


cdef inline Reader reader_of(const Coding* coding) noexcept nogil:
    cdef Reader reader
    reader.bits = splat_int(WHOLE_FLOAT | coding.flip)
    reader.zero = from_bits(splat_int(WHOLE_FLOAT | unsigned_zero(coding)))
    return reader


cdef inline Rounder rounder_of(const Rounding* rounding) noexcept nogil:
    cdef Rounder rounder
    rounder.low, rounder.high = splat(<float>rounding.low), splat(<float>rounding.high)
    rounder.zero = splat_int(rounding.zero)
    return rounder


cdef inline Rounder first_rounder(const Requantise* r) noexcept nogil:
    cdef Rounder rounder = rounder_of(&r.rounding)
    cdef vf one, other
    if r.ends:
        one = clamp_steps(rounder, splat(r.ends[0] / <float>r.rounding.scale))
        other = clamp_steps(rounder, splat(r.ends[1] / <float>r.rounding.scale))
        rounder.low, rounder.high = smaller(one, other), larger(one, other)
    return rounder


cdef inline vf load_steps(Reader reader, const uint8_t* source, Int count) noexcept nogil:
    """Up to a vector of bytes, less their zero point."""
    return from_bits(load_bytes_upto(source, count) ^ reader.bits) - reader.zero


cdef inline vf clamp_steps(Rounder rounder, vf steps) noexcept nogil:
    return smaller(larger(steps, rounder.low), rounder.high)


cdef inline void store_steps(Rounder rounder, uint8_t* target, vf steps, Int count) noexcept nogil:
    """Ties go to even before the zero point is added."""
    store_bytes_upto(target, add32(round_to_int(clamp_steps(rounder, steps)), rounder.zero), count)
