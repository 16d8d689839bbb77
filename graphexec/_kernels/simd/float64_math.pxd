"""Elementary functions of one double, with no branches, so that the compiler vectorises a loop of them.

The polynomials are Taylor's, but erf's and erfc's are Chebyshev fits. Results are within 3 units in the last place,
and those of tan and erfc within 6.
"""
from libc.math cimport INFINITY, NAN, copysign, fabs, floor, sqrt, trunc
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


cdef inline double _leading_half(double x) noexcept nogil:
    """Its first 26 bits. The product of two such numbers is exact."""
    return _double_of(_bits_of(x) >> 27 << 27)


cdef inline double _reduced(double x, double n) noexcept nogil:
    """x - n * ln 2. The first part of ln 2 has few bits, so its product with n is exact."""
    return (x - n * 0.6931471803691238) - n * 1.9082149292705877e-10


cdef inline double _small_expm1(double r) noexcept nogil:
    return r + r * r * _factorial_series(r, 2, 1, 12)


cdef inline double exp(double x) noexcept nogil:
    x = _clamped(x, -750, 710)
    cdef double n = floor(x * 1.4426950408889634 + 0.5)
    return _times_power_of_two(_small_expm1(_reduced(x, n)) + 1, n)


cdef inline double expm1(double x) noexcept nogil:
    x = _clamped(x, -40, 710)
    cdef double n = floor(x * 1.4426950408889634 + 0.5)
    cdef double one = _power_of_two(-_clamped(n, -100, 100))  # in units of 2 ** n
    return copysign(_times_power_of_two(_small_expm1(_reduced(x, n)) + (1 - one), n), x)


cdef inline double tanh(double x) noexcept nogil:
    cdef double twice = _clamped(fabs(x + x), 0, 40)
    cdef double n = floor(twice * 1.4426950408889634 + 0.5)
    cdef double grown = _small_expm1(_reduced(twice, n)) * _power_of_two(n) + (_power_of_two(n) - 1)
    return copysign(grown / (grown + 2), x)


cdef inline double _half_exp(double size) noexcept nogil:
    """It is finite a little further than exp is."""
    size = _clamped(size, 0, 711)
    cdef double n = floor(size * 1.4426950408889634 + 0.5)
    return _times_power_of_two(_small_expm1(_reduced(size, n)) + 1, n - 1)


cdef inline double sinh(double x) noexcept nogil:
    cdef double half = _half_exp(fabs(x))
    cdef double near_zero = x + x * (x * x * _factorial_series(x * x, 3, 2, 9))
    return copysign(near_zero if fabs(x) < 1 else half - 0.25 / half, x)


cdef inline double cosh(double x) noexcept nogil:
    cdef double half = _half_exp(fabs(x))
    return half + 0.25 / half


cdef inline double _horner(double x, double leading, double a, double b, double c) noexcept nogil:
    return ((leading * x + a) * x + b) * x + c


cdef inline double _erfc_of_magnitude(double x) noexcept nogil:
    """exp(-t * t) / (1 + 2 * t) times a factor near 1, which is fitted in (t - 4) / (t + 4)."""
    cdef double t = _clamped(fabs(x), 0, 28)
    cdef double q = (t - 4) / (t + 4)
    cdef double s = q * q
    cdef double odd = -8.906208663934622e-09 * s + 1.0181247475149971e-07
    odd = _horner(s, odd, -8.187662562915786e-07, 5.706827475068264e-06, -2.4398609353512906e-05)
    odd = _horner(s, odd, -0.00019925669640425623, 0.005031969952329153, 0.03716751554242076)
    odd = _horner(s, odd, 0.09373283499798463, 0.06809705425470212, -0.13962111684056255)
    cdef double even = -9.456271524915692e-09 * s + 5.883230632914435e-08
    even = _horner(s, even, 3.0994402010831546e-07, -1.1232086023404734e-05, 0.00015062567141369432)
    even = _horner(s, even, -0.0007577743061693371, -0.016197733895959854, -0.06633036582729279)
    even = _horner(s, even, -0.10103906603558063, 0.015379652102606133, 0.23299511862555256)
    cdef double leading = _leading_half(t)  # exp would magnify the rounding of t * t
    cdef double n = floor(t * t * -1.4426950408889634 + 0.5)
    cdef double growth = _small_expm1(_reduced(-leading * leading, n) + (leading - t) * (leading + t))
    cdef double factor = (1 + (even + q * odd)) / (1 + 2 * t)
    return _times_power_of_two(factor + factor * growth, n)


cdef inline double erfc(double x) noexcept nogil:
    cdef double tail = _erfc_of_magnitude(x)
    return 2 - tail if x < 0 else tail


cdef inline double erf(double x) noexcept nogil:
    cdef double s = x * x
    cdef double excess = (-7.795898827002142e-10 * s + 1.3720064546777686e-08) * s - 1.6208483801871705e-07
    excess = _horner(s, excess, 1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707)
    excess = _horner(s, excess, -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777)
    excess = _horner(s, excess, 0.11283791670945006, -0.37612638903183543, 0.12837916709551256)
    cdef double tail = _erfc_of_magnitude(x)
    return x + x * excess if s < 1 else copysign(1 - tail, x)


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


cdef inline double _log1p_or_log_of_twice(double small, double size) noexcept nogil:
    """`small` is made from the square of `size`. Where that could overflow, 1 + `small` is 2 * `size`."""
    cdef bint is_huge = size > 1e100
    return log1p(size if is_huge else small) + (0.6931471805599453 if is_huge else 0.0)


cdef inline double arcsinh(double x) noexcept nogil:
    return copysign(_log1p_or_log_of_twice(fabs(x) + x * x / (1 + sqrt(1 + x * x)), fabs(x)), x)


cdef inline double arccosh(double x) noexcept nogil:
    cdef double excess = NAN if x < 1 else x - 1
    return _log1p_or_log_of_twice(excess + sqrt(excess * excess + 2 * excess), x)


cdef inline double arctanh(double x) noexcept nogil:
    return copysign(0.5 * log1p(2 * fabs(x) / (1 - fabs(x))), x)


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


cdef inline double tan(double x) noexcept nogil:
    return sin(x) / cos(x)


cdef inline bint has_short_quotient(double a, double b) noexcept nogil:
    return (fabs(a) < 2.0 ** 25 * fabs(b)) & (fabs(b) < 1e300)


cdef inline double fmod(double a, double b) noexcept nogil:
    """Exact, for numbers that have a short quotient. That may have been rounded up to a whole number."""
    cdef double divisor = fabs(b)
    cdef double quotient = trunc(fabs(a) / divisor)
    cdef double leading = _leading_half(divisor)
    cdef double rest = (fabs(a) - quotient * leading) - quotient * (divisor - leading)
    return copysign(rest + divisor if rest < 0 else rest, a)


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
