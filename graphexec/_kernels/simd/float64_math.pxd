"""Elementary functions of one double, with no branches, so that the compiler vectorises a loop of them.

The polynomials are Taylor's. Results are within 3 units in the last place.
"""
from libc.math cimport INFINITY, NAN, copysign, fabs, floor
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from ..runtime.kernel cimport Unrolled

cdef enum:
    LARGEST_ANGLE = 1_000_000  # for sin and cos, whose multiples of pi / 2 are exact up to here


cdef inline uint64_t _bits_of(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline double _double_of(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, 8)
    return x


cdef inline double _clamped(double x, double low, double high) noexcept nogil:
    x = low if x < low else x
    return high if x > high else x


cdef inline double _power_of_two(double n) noexcept nogil:
    return _double_of(_bits_of(n + (2.0 ** 52 + 1023)) << 52)


cdef inline double _times_power_of_two(double x, double n) noexcept nogil:
    """In two steps, so that the result may be denormal or infinite."""
    cdef double half = floor(n / 2)
    return x * _power_of_two(half) * _power_of_two(n - half)


cdef inline double _factorial_series(double x, int first, int step, int terms) noexcept nogil:
    """1 / first! + x / (first + step)! + x ** 2 / (first + 2 * step)! and so on."""
    cdef double factorials[20]
    cdef Unrolled k
    factorials[0] = 1
    for k in range(1, 20):
        factorials[k] = factorials[k - 1] * k
    # Even and odd powers apart: one long chain of multiply-adds would leave the pipes idle.
    cdef double halves[2]
    cdef double coefficient
    for k in range(terms - 1):
        coefficient = 1 / factorials[first + (terms - 1 - k) * step]
        halves[k % 2] = coefficient if k < 2 else halves[k % 2] * (x * x) + coefficient
    return 1 / factorials[first] + x * (halves[terms % 2] + x * halves[1 - terms % 2])


cdef inline double _reduced_expm1(double x, double n) noexcept nogil:
    """exp(x) / 2 ** n - 1. The first part of ln 2 has few bits, so its product with n is exact."""
    cdef double r = (x - n * 0.6931471803691238) - n * 1.9082149292705877e-10
    return r + r * r * _factorial_series(r, 2, 1, 12)


cdef inline double exp(double x) noexcept nogil:
    x = _clamped(x, -750, 710)
    cdef double n = floor(x * 1.4426950408889634 + 0.5)
    return _times_power_of_two(_reduced_expm1(x, n) + 1, n)


cdef inline double expm1(double x) noexcept nogil:
    x = _clamped(x, -40, 710)
    cdef double n = floor(x * 1.4426950408889634 + 0.5)
    cdef double one = _power_of_two(-_clamped(n, -100, 100))  # in units of 2 ** n
    return copysign(_times_power_of_two(_reduced_expm1(x, n) + (1 - one), n), x)


cdef inline double tanh(double x) noexcept nogil:
    cdef double twice = _clamped(fabs(x + x), 0, 40)
    cdef double n = floor(twice * 1.4426950408889634 + 0.5)
    cdef double grown = _reduced_expm1(twice, n) * _power_of_two(n) + (_power_of_two(n) - 1)
    return copysign(grown / (grown + 2), x)


cdef struct _Split:  # a positive normal number, as 2 ** n * m with m between sqrt(1/2) and sqrt(2)
    double n
    double m


cdef inline _Split _split(double x) noexcept nogil:
    cdef uint64_t root_half = _bits_of(0.7071067811865476)
    cdef uint64_t shifted = _bits_of(x) + _bits_of(1) - root_half
    cdef double n = _double_of(shifted >> 52 | _bits_of(2.0 ** 52)) - (2.0 ** 52 + 1023)
    return _Split(n, _double_of((shifted << 12 >> 12) + root_half))


cdef inline double _atanh_series(double square, int terms) noexcept nogil:
    """atanh(s) / s - 1, from the square of s."""
    cdef double total = 0
    cdef Unrolled k
    for k in range(terms):
        total = total * square + 1.0 / (2 * (terms - k) + 1)
    return total * square


cdef inline double log(double x) noexcept nogil:
    """log(1 + r) is 2 * atanh(s) with s = r / (2 + r), and 2 * s is r - r * s."""
    cdef bint is_denormal = x < 2.0 ** -1022
    cdef _Split split = _split(x * (2.0 ** 52 if is_denormal else 1.0))
    cdef double n = split.n - (52.0 if is_denormal else 0.0)
    cdef double r = split.m - 1
    cdef double s = r / (2 + r)
    cdef double small = n * 1.9082149292705877e-10 - s * (r - 2 * _atanh_series(s * s, 10))
    cdef double result = n * 0.6931471803691238 + (r + small)
    result = result if x < INFINITY else x
    result = -INFINITY if x == 0 else result
    return NAN if x < 0 else result


cdef inline double log1p(double x) noexcept nogil:
    cdef double rounded = x + 1
    cdef double correction = (x - (rounded - 1)) / rounded
    return copysign(log(rounded) + (correction if correction == correction else 0), x)


cdef inline double _sine(double x, uint64_t quarter_turns_on) noexcept nogil:
    cdef double n = floor(x * 0.6366197723675814 + 0.5)
    cdef uint64_t quadrant = _bits_of(n + 1.5 * 2.0 ** 52) + quarter_turns_on
    cdef double r = ((x - n * 1.5707963267341256) - n * 6.077100506303966e-11) - n * 2.0222662487959506e-21
    cdef double square = -(r * r)
    cdef uint64_t sine = _bits_of(copysign(r + r * (square * _factorial_series(square, 3, 2, 8)), r))
    cdef uint64_t cosine = _bits_of(_factorial_series(square, 0, 2, 9))
    cdef uint64_t is_odd = -(quadrant & 1)
    return _double_of((cosine & is_odd | sine & ~is_odd) ^ quadrant >> 1 << 63)


cdef inline double sin(double x) noexcept nogil:
    return _sine(x, 0)


cdef inline double cos(double x) noexcept nogil:
    return _sine(x, 1)


cdef inline double _short_log2(double x) noexcept nogil:
    """This and the next have only the digits and the range that a power of float32 needs."""
    cdef _Split split = _split(x)
    cdef double s = (split.m - 1) / (split.m + 1)
    cdef double result = split.n + 2.8853900817779268 * s * (1 + _atanh_series(s * s, 6))
    return -INFINITY if x == 0 else result if x < INFINITY else x


cdef inline double _short_exp2(double x) noexcept nogil:
    x = _clamped(x, -200, 200)
    cdef double n = floor(x + 0.5)
    return _factorial_series((x - n) * 0.6931471805599453, 0, 1, 10) * _power_of_two(n)


cdef inline float float_power(double base, double exponent) noexcept nogil:
    """C's powf."""
    cdef double size = _short_exp2(0 if (exponent == 0) | (fabs(base) == 1) else exponent * _short_log2(fabs(base)))
    if floor(exponent) != exponent:
        return NAN if (-INFINITY < base) & (base < 0) else <float>size
    return <float>(size if 2 * floor(exponent / 2) == exponent else copysign(size, base))
