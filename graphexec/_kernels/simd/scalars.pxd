"""The operations on single elements, and the conversions, that C does not spell as NumPy means them."""
from libc.math cimport INFINITY, NAN, copysign, fabs, floor, fmod
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from ..runtime.kernel cimport Int, Unrolled
from .simd cimport (
    LANES, add32, as_bits, choose, copy_few_bytes, from_bits, is_equal, load_bfloat16, load_bytes_upto, load_float16,
    shift_right, splat_int, store_bytes_upto, store_float16, store_low_halves, subtract32, to_float, truncate_to_int,
    vf, vi,
)

ctypedef fused Whole:
    int32_t
    int64_t


cdef inline Whole whole_trunc_divide(Whole a, Whole b) noexcept nogil:
    return 0 if b == 0 else <Whole>(0 - <uint64_t>a) if b == -1 else a // b  # the CPU traps on both


cdef inline Whole whole_fmod(Whole a, Whole b) noexcept nogil:
    return 0 if b == 0 or b == -1 else a % b


cdef inline Whole whole_remainder(Whole a, Whole b) noexcept nogil:
    cdef Whole rest = whole_fmod(a, b)
    return rest + b if rest != 0 and (rest < 0) != (b < 0) else rest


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


cdef inline double real_remainder(double a, double b) noexcept nogil:
    cdef double rest = fmod(a, b)
    return copysign(0, b) if rest == 0 else rest + b if (rest < 0) != (b < 0) else rest


cdef inline double real_floor_divide(double a, double b) noexcept nogil:
    return a / b if b == 0 else floor((a - fmod(a, b)) / b + 0.5) - (fmod(a, b) != 0 and (a < 0) != (b < 0))


cdef inline uint64_t _bits_of(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline double _double_of(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, 8)
    return x


cdef inline double _log2(double x) noexcept nogil:
    """As 2 ** n * m with m near 1, and by the series of 2 * atanh((m - 1) / (m + 1))."""
    cdef uint64_t root_half = _bits_of(0.7071067811865476), shifted = _bits_of(x) + _bits_of(1) - root_half
    cdef double n = _double_of(shifted >> 52 | _bits_of(2.0 ** 52)) - (2.0 ** 52 + 1023)
    cdef double m = _double_of((shifted << 12 >> 12) + root_half), s = (m - 1) / (m + 1), series = 0
    cdef Unrolled term
    for term in range(7):
        series = series * (s * s) + 1.0 / (13 - 2 * term)
    return -INFINITY if x == 0 else n + 2.8853900817779268 * s * series if x < INFINITY else x


cdef inline double _exp2(double x) noexcept nogil:
    """Held to float32's range and a little more."""
    x = -200 if x < -200 else 200 if x > 200 else x
    cdef double n = floor(x + 0.5), r = (x - n) * 0.6931471805599453, series = 1
    cdef Unrolled term
    for term in range(9):
        series = 1 + series * (r * (1.0 / (9 - term)))
    return series * _double_of(_bits_of(n + (2.0 ** 52 + 1023)) << 52)


cdef inline float float_power(double base, double exponent) noexcept nogil:
    """C's powf, by way of doubles and with no branch, so that the compiler vectorises a loop of it."""
    cdef double size = _exp2(0 if (exponent == 0) | (fabs(base) == 1) else exponent * _log2(fabs(base)))
    if floor(exponent) != exponent:
        return NAN if (-INFINITY < base) & (base < 0) else <float>size
    return <float>(size if 2 * floor(exponent / 2) == exponent else copysign(size, base))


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
