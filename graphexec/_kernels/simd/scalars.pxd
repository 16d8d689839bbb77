"""The operations on single elements, and the conversions, that C does not spell as NumPy means them."""
from libc.math cimport copysign, floor
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from ..runtime.kernel cimport Int
from .simd cimport (
    LANES, add32, as_bits, choose, copy_few_bytes, from_bits, is_equal, load_bfloat16, load_bytes_upto, load_float16,
    shift_right, splat_int, store_bytes_upto, store_float16, store_low_halves, subtract32, to_float, truncate_to_int,
    vf, vi,
)

ctypedef fused Whole:
    int32_t
    int64_t


cdef inline Whole whole_trunc_divide(Whole a, Whole b) noexcept nogil:
    cdef Whole safe = 1 if (b == 0) | (b == -1) else b  # the CPU traps on both
    # Doubles divide int32 exactly enough, and a vector at a time.
    cdef Whole quotient = <Whole>(<double>a / safe) if Whole is int32_t else a // safe
    return 0 if b == 0 else <Whole>(0 - <uint64_t>a) if b == -1 else quotient


cdef inline Whole whole_fmod(Whole a, Whole b) noexcept nogil:
    if Whole is int32_t:
        return 0 if b == 0 else <Whole>(<uint32_t>a - <uint32_t>whole_trunc_divide(a, b) * <uint32_t>b)
    else:
        return 0 if b == 0 or b == -1 else a % b


cdef inline Whole whole_remainder(Whole a, Whole b) noexcept nogil:
    cdef Whole rest = whole_fmod(a, b)
    return rest + (b if (rest != 0) & ((rest ^ b) < 0) else 0)


cdef inline Whole whole_floor_divide(Whole a, Whole b) noexcept nogil:
    return whole_trunc_divide(a, b) - (whole_fmod(a, b) != whole_remainder(a, b))


cdef inline Whole whole_power(Whole base, Whole exponent) noexcept nogil:
    cdef uint64_t result = 1, factor = base, remaining = exponent
    if exponent < 0:
        return (base if exponent & 1 else 1) if base == 1 or base == -1 else 0
    while remaining:
        if remaining & 1:
            result *= factor
        factor, remaining = factor * factor, remaining >> 1
    return <Whole>result


cdef inline bint fits_int32(int64_t x) noexcept nogil:
    """And so does its negative."""
    return <uint64_t>x + 0x7fffffff < <uint64_t>0xffffffff


cdef inline double real_remainder(double rest, double b) noexcept nogil:
    """This and the next take what fmod leaves of a."""
    return copysign(0, b) if rest == 0 else rest + b if (rest < 0) != (b < 0) else rest


cdef inline double real_floor_divide(double rest, double a, double b) noexcept nogil:
    cdef double step_down = 1.0 if (rest != 0) & ((a < 0) != (b < 0)) else 0.0
    return a / b if b == 0 else floor((a - rest) / b + 0.5) - step_down


cdef inline vf load_narrow(const uint16_t* source, Int count, bint brain) noexcept nogil:
    """Up to a vector of bfloat16 (`brain`) or float16."""
    cdef uint16_t padded[LANES]
    if count < LANES:
        store_low_halves(padded, splat_int(0))
        copy_few_bytes(padded, source, 2 * count)
        source = padded
    return load_bfloat16(source) if brain else load_float16(source)


cdef inline void store_narrow(uint16_t* target, vf x, Int count, bint brain) noexcept nogil:
    cdef uint16_t padded[LANES]
    cdef uint16_t* whole = target if count >= LANES else &padded[0]
    cdef vi to_even = add32(splat_int(0x7fff), shift_right(as_bits(x), 16) & splat_int(1))
    cdef vf rounded = choose(is_equal(x, x), from_bits(add32(as_bits(x), to_even)), from_bits(splat_int(0x7fc00000)))
    if brain:
        store_low_halves(whole, shift_right(as_bits(rounded), 16))
    else:
        store_float16(whole, x)
    if count < LANES:
        copy_few_bytes(target, padded, 2 * count)


cdef inline vf load_byte(const uint8_t* source, Int count, bint is_signed) noexcept nogil:
    """Up to a vector of int8 or uint8."""
    return to_float(subtract32(load_bytes_upto(source, count) ^ splat_int(128 * is_signed), splat_int(128 * is_signed)))


cdef inline void store_byte(uint8_t* target, vf x, Int count, bint is_signed) noexcept nogil:
    store_bytes_upto(target, truncate_to_int(x), count)
